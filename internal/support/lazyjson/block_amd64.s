#include "textflag.h"

// The block is in X0 to X3.

// REPEAT fills X4 with the byte that AX has eight times.
#define REPEAT \
	MOVQ       AX, X4; \
	PUNPCKLQDQ X4, X4

// APPEND shifts BX, and adds a bit for each byte of x that equals those of X4.
#define APPEND(x) \
	MOVO     x, X5;   \
	PCMPEQB  X4, X5;  \
	PMOVMSKB X5, AX;  \
	SHLQ     $16, BX; \
	ORQ      AX, BX

// FIND puts in BX the set of the bytes that equal those of AX.
#define FIND REPEAT; XORL BX, BX; APPEND(X3); APPEND(X2); APPEND(X1); APPEND(X0)

// func classify(b *block) (quotes, backslashes, opening, closing uint64)
TEXT ·classify(SB), NOSPLIT, $0-40
	MOVQ  b+0(FP), AX
	MOVOU 0(AX), X0
	MOVOU 16(AX), X1
	MOVOU 32(AX), X2
	MOVOU 48(AX), X3

	MOVQ $0x2222222222222222, AX
	FIND
	MOVQ BX, quotes+8(FP)

	MOVQ $0x5c5c5c5c5c5c5c5c, AX
	FIND
	MOVQ BX, backslashes+16(FP)

	// Square brackets become braces.
	MOVQ $0x2020202020202020, AX
	REPEAT
	POR  X4, X0
	POR  X4, X1
	POR  X4, X2
	POR  X4, X3

	MOVQ $0x7b7b7b7b7b7b7b7b, AX
	FIND
	MOVQ BX, opening+24(FP)

	MOVQ $0x7d7d7d7d7d7d7d7d, AX
	FIND
	MOVQ BX, closing+32(FP)
	RET
