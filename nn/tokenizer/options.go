package tokenizer

// Option changes one call of [Tokenizer.Encode].
type Option func(*options)

type options struct {
	pair       *string
	bare       bool
	allLiteral bool
	literal    []Span
	truncation truncation
}

// Pair encodes a second text after the first, as a cross-encoder takes a query and a passage.
func Pair(second string) Option { return func(o *options) { o.pair = &second } }

// NoSpecialTokens leaves out the tokens that go around the text, as add_special_tokens=False does in Python.
func NoSpecialTokens() Option { return func(o *options) { o.bare = true } }

// Truncate keeps at most n tokens, the special ones included, in place of the file's own limit. 0 keeps them all.
// Tokens go from the end, and of a pair from the longer text, unless the files say otherwise.
func Truncate(n int) Option { return func(o *options) { o.truncation.length = n } }

// Literal takes the text, and a pair's second, as a user's own: nothing in it becomes a special token, or an added
// token such as <tool_call>, and is spelled with ordinary tokens instead. Added tokens of only white space still match.
func Literal() Option { return func(o *options) { o.allLiteral = true } }

// LiteralIn is [Literal] for the tokens that would overlap any of spans, in the first text. It is for a prompt that a
// chat template has rendered. If the spans hold no such token, the encoding is the same as without the option.
func LiteralIn(spans ...Span) Option {
	return func(o *options) { o.literal = append(o.literal, spans...) }
}
