#include "textflag.h"

// REPEAT fills X4 with a byte.
#define REPEAT(c) MOVQ $(c*0x0101010101010101), AX; MOVQ AX, X4; PUNPCKLQDQ X4, X4

// MATCH puts in r a bit for each byte of x that equals those of X4.
#define MATCH(x, r) MOVO x, X5; PCMPEQB X4, X5; PMOVMSKB X5, r

// FIND puts in AX the set of the bytes of X0 to X3 that are c.
#define FIND(c) \
	REPEAT(c);                               \
	MATCH(X0, AX);                           \
	MATCH(X1, BX); SHLQ $16, BX; ORQ BX, AX; \
	MATCH(X2, BX); SHLQ $32, BX; ORQ BX, AX; \
	MATCH(X3, BX); SHLQ $48, BX; ORQ BX, AX

TEXT ·classify(SB), NOSPLIT, $0-40
	MOVQ  b+0(FP), AX
	MOVOU 0(AX), X0
	MOVOU 16(AX), X1
	MOVOU 32(AX), X2
	MOVOU 48(AX), X3
	FIND(0x22)
	MOVQ  AX, quotes+8(FP)
	FIND(0x5c)
	MOVQ  AX, backslashes+16(FP)

	// Square brackets become braces.
	REPEAT(0x20)
	POR  X4, X0
	POR  X4, X1
	POR  X4, X2
	POR  X4, X3
	FIND(0x7b)
	MOVQ AX, opening+24(FP)
	FIND(0x7d)
	MOVQ AX, closing+32(FP)
	RET
