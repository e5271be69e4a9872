package expr

import (
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
)

// A pattern is a regular expression with its cost.
type pattern struct {
	*regexp.Regexp
	afterOne *regexp.Regexp // the same, after any one character
	perByte  int64
}

// A search is a function whose second argument is a pattern. The libraries' own
// would compile it for each call, with no limit on the cost.
type search func(b *budget, p *pattern, text string, limit int) ref.Val

var searches = map[string]search{
	"matches": func(b *budget, p *pattern, text string, _ int) ref.Val {
		b.spend(p.perByte * int64(len(text)))
		return types.Bool(p.MatchString(text))
	},
	"find": func(b *budget, p *pattern, text string, _ int) ref.Val {
		b.spend(p.perByte * int64(len(text)))
		return types.String(p.FindString(text))
	},
	"findAll": func(b *budget, p *pattern, text string, limit int) ref.Val {
		p.spendOnFindAll(b, text, limit)
		return types.NewStringList(types.DefaultTypeAdapter, p.FindAllString(text, limit))
	},
}

// searchFunction compiles the pattern at once if it is a constant.
func searchFunction(s search, constant ref.Val) (function, error) {
	var fixed *pattern
	if source, ok := constant.(types.String); ok {
		var err error
		if fixed, err = compilePattern(&budget{left: 1 << 62}, string(source)); err != nil {
			return nil, err
		}
	}
	return func(b *budget, args []ref.Val) ref.Val {
		limit, limitOK := types.IntNegOne, true
		if len(args) > 2 {
			limit, limitOK = args[2].(types.Int)
		}
		if !limitOK || args[0].Type() != types.StringType || args[1].Type() != types.StringType {
			return types.NoSuchOverloadErr()
		}
		p := fixed
		if p == nil {
			var err error
			if p, err = b.pattern(textOf(args[1])); err != nil {
				return types.WrapErr(err)
			}
		}
		return s(b, p, textOf(args[0]), int(limit))
	}, nil
}

// pattern compiles each source once in an evaluation.
func (b *budget) pattern(source string) (p *pattern, err error) {
	b.spend(int64(len(source)))
	if p = b.patterns[source]; p != nil {
		return p, nil
	}
	if b.patterns == nil {
		b.patterns = map[string]*pattern{}
	}
	if p, err = compilePattern(b, source); err == nil {
		b.patterns[source] = p
	}
	return p, err
}

var ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z]*i`)

func compilePattern(b *budget, source string) (*pattern, error) {
	// Parsing expands each class, and to ignore case it visits each character of a range.
	b.spend(512*int64(len(source)) + 32<<10*int64(strings.Count(source, `\p`)+strings.Count(source, `\P`)))
	if ignoresCase.MatchString(source) {
		b.spend(1 << 20 * int64(strings.Count(source, "-")))
	}
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, err
	}
	p := &pattern{perByte: instructions(tree)}
	b.spend(1024 * p.perByte)
	if p.Regexp, err = regexp.Compile(source); err != nil {
		return nil, err
	}
	if p.afterOne, err = regexp.Compile("(?s:.)(?:" + source + ")"); err != nil {
		p.afterOne, err = regexp.Compile("(?s:.)(?:" + source + `\E)`) // A \Q may quote all the rest.
	}
	return p, err
}

// instructions is about the size of a compiled pattern. A search may run each for each byte.
func instructions(tree *syntax.Regexp) int64 {
	n := int64(1)
	if tree.Op == syntax.OpLiteral {
		n = int64(len(tree.Rune))
	}
	for _, sub := range tree.Sub {
		n += instructions(sub)
	}
	if tree.Op == syntax.OpRepeat { // Its copies, and a branch for each that may be left out.
		return (n-1)*int64(max(1, tree.Min, tree.Max)) + int64(max(1, tree.Max-tree.Min))
	}
	return n
}

// spendOnFindAll tries the search through a reader that spends on each character. To find
// one match, a search may read to the end of the text, so only trying tells whether
// finding all of them is linear.
func (p *pattern) spendOnFindAll(b *budget, text string, limit int) {
	reader := &meteredReader{budget: b, cost: p.perByte}
	for at := 0; limit != 0; limit-- {
		// The character before gives ^ and \b their meaning.
		re, from := p.Regexp, 0
		if at > 0 {
			_, size := utf8.DecodeLastRuneInString(text[:at])
			re, from = p.afterOne, at-size
		}
		b.spend(4 * elementCost)
		reader.text.Reset(text[from:])
		match := re.FindReaderIndex(reader)
		if match == nil || at == len(text) {
			return
		}
		_, size := utf8.DecodeRuneInString(text[at:])
		at = max(from+match[1], at+size)
	}
}

type meteredReader struct {
	text   strings.Reader
	budget *budget
	cost   int64
}

// ReadRune implements [io.RuneReader].
func (r *meteredReader) ReadRune() (rune, int, error) {
	r.budget.spend(nodeCost + r.cost)
	return r.text.ReadRune()
}
