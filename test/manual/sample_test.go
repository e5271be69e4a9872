package manual_test

import (
	"go/doc/comment"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/yuin/goldmark/ast"
	"mvdan.cc/sh/v3/syntax"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// A sample is one shell command, or a whole block of anything else.
type sample struct {
	place string // FILE:LINE, or the help that has it
	text  string
	shows string // in a console block, what the command prints

	inline bool
}

// programs are the first words that make inline code, or a block with no language, a command.
const programs = `(?:[A-Z_]+=\S* )*(?:\.\w*/\S+|steadywatch|kubectl|make|go|git|gh|docker|podman|buildah|kustomize|helm|` +
	`curl|tar|unzip|sha256sum|shasum|install|ln|cp|mv|mkdir|source|export|echo|openssl|python|micromamba|nats-server|govulncheck|golangci-lint)`

var (
	startsCommand = regexp.MustCompile(`^` + programs + `\s`)

	// Two words, as in "kubectl apply", only name a command, unless they are the project's
	// own. A subcommand with a flag counts without its "steadywatch".
	wholeCommand = regexp.MustCompile(`^(?:(?:make|steadywatch) \S+$|\.ci/\S+$|(?:follow|proxy|drill) (?:.* )?-|` + programs + ` \S+ \S)`)

	prompt = regexp.MustCompile(`(?m)^\$ `)
)

func allSamples(t *testing.T) (all []sample) {
	t.Helper()
	for _, p := range pages(t) {
		all = append(all, p.samples()...)
	}
	all = append(all, commentSamples(t)...)
	for command, text := range helps(t) {
		// What is indented in the description or the examples.
		description, rest, _ := strings.Cut(text, "\nUsage:\n")
		examples := regexp.MustCompile(`\nExamples:\n(?:(?:  .*)?\n)+`).FindString(rest)
		indented := regexp.MustCompile(`(?m)^  .*\n`).FindAllString(description+"\n"+examples, -1)
		all = append(all, commands(command+" --help", strings.Join(indented, ""))...)
	}
	return all
}

func (p page) samples() (all []sample) {
	for n := range nodes(p.tree) {
		switch n := n.(type) {
		case *ast.FencedCodeBlock:
			all = append(all, block(p.place(n), string(n.Language(p.source)), string(n.Lines().Value(p.source)))...)
		case *ast.CodeBlock:
			all = append(all, block(p.place(n), "", string(n.Lines().Value(p.source)))...)
		case *ast.CodeSpan:
			if text := p.words(n); wholeCommand.MatchString(text) {
				all = append(all, sample{place: p.place(n), text: text, inline: true})
			}
		}
	}
	return all
}

func block(place, language, text string) (all []sample) {
	switch {
	case language == "console" && strings.HasPrefix(text, "$ "):
		for _, exchange := range prompt.Split(text, -1)[1:] {
			command, shows, _ := strings.Cut(exchange, "\n")
			all = append(all, sample{place: place, text: command, shows: strings.TrimRight(shows, "\n")})
		}
		return all
	case language == "sh" && !strings.HasPrefix(text, "#!"), language == "" && startsCommand.MatchString(text):
		return commands(place, text)
	}
	return []sample{{place: place, text: strings.TrimRight(text, "\n")}}
}

// commands splits a script, and drops its comments. What is no script stays whole.
func commands(place, script string) (all []sample) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), place)
	if err != nil {
		return []sample{{place: place, text: strings.TrimSpace(script)}}
	}
	for _, statement := range file.Stmts {
		all = append(all, sample{place: place, text: script[statement.Pos().Offset():statement.End().Offset()]})
	}
	return all
}

// commentSamples returns the code blocks in the root module's package comments.
func commentSamples(t *testing.T) (all []sample) {
	t.Helper()
	for _, name := range files(t, ".go") {
		if strings.HasPrefix(name, "test/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, read(t, name), parser.PackageClauseOnly|parser.ParseComments)
		testkit.Must(t, err)
		for _, part := range new(comment.Parser).Parse(file.Doc.Text()).Content {
			if code, ok := part.(*comment.Code); ok {
				all = append(all, block(name, "", code.Text)...)
			}
		}
	}
	return all
}

// helps returns what --help prints for the command and each subcommand.
func helps(t *testing.T) map[string]string {
	t.Helper()
	help := func(args ...string) string {
		text, err := exec.CommandContext(t.Context(), filepath.Join(binDir, "steadywatch"), append(args, "--help")...).Output()
		testkit.Must(t, err)
		return string(text)
	}
	all := map[string]string{"steadywatch": help()}
	list := regexp.MustCompile(`(?s)Commands:\n(.*?)\n\n`).FindString(all["steadywatch"])
	for _, name := range regexp.MustCompile(`(?m)^  (\w+)`).FindAllStringSubmatch(list, -1) {
		all["steadywatch "+name[1]] = help(name[1])
	}
	if all["steadywatch follow"] == "" {
		t.Fatalf("found no subcommands in:\n%s", all["steadywatch"])
	}
	return all
}

func TestSamplesAreFoundInEveryForm(t *testing.T) {
	t.Parallel()
	const source = `Run 'make demo', not 'kubectl apply' or 'stream is live'.

    go vet . # a comment
    steadywatch follow \
      pods

| A table |
|---|
| 'git log \| cat' |

- A list

  '''console
  $ echo a
  a
  '''

'''
anything
'''
`
	want := []sample{
		{place: "p:1", text: "make demo", inline: true},
		{place: "p:3", text: "go vet ."},
		{place: "p:3", text: "steadywatch follow \\\n  pods"},
		{place: "p:9", text: "git log | cat", inline: true},
		{place: "p:13", text: "echo a", shows: "a"},
		{place: "p:18", text: "anything"},
	}
	got := parsePage("p", []byte(strings.ReplaceAll(source, "'", "`"))).samples()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(sample{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
