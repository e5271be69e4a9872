package wire

// A Cursor steps through a JSON body, for a reader that wants only parts of it.
// Unlike a library's decoder, it goes as deep as a server does.
//
// Each value is passed once, by [Cursor.Raw], [Cursor.Text] or [Cursor.Each].
// After an error these do nothing.
type Cursor struct {
	s  scanner
	at int
}

// NewCursor returns a cursor at the start of body.
func NewCursor(body []byte) *Cursor {
	c := &Cursor{s: scanner{data: body}}
	c.at = c.s.space(0)
	return c
}

// Err says why the body is not JSON, as far as it has been read.
func (c *Cursor) Err() error { return c.s.err }

// Peek returns the first byte of the value.
func (c *Cursor) Peek() byte { return c.s.at(c.at) }

// Raw returns the value as it is written.
func (c *Cursor) Raw() []byte {
	var value span
	c.at = c.s.span(c.at, &value)
	return c.s.bytes(value)
}

// Text returns the content of a string.
func (c *Cursor) Text() string { return string(text(c.Raw())) }

// Each calls visit at each member of an object, or with no name at each element
// of an array.
func (c *Cursor) Each(visit func(name string)) {
	if c.s.depth >= MaxDepth {
		c.at = c.s.fail(errTooDeep)
		return
	}
	c.s.depth++
	defer func() { c.s.depth-- }()
	open := c.Peek()
	if open != '{' {
		open = '['
	}
	c.at = c.s.each(c.at, open, open+2, func(i int) int {
		var name string
		if c.at = i; open == '{' {
			if c.Peek() != '"' {
				return c.s.fail(errSyntax)
			}
			name = c.Text()
			c.at = c.s.space(c.s.expect(c.at, ':'))
		}
		visit(name)
		return c.at
	})
}
