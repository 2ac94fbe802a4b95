package pretrained

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/pretrained/internal/jinja"
	"github.com/reef-ml/reef/nn/tokenizer"
)

const (
	maxChatBytes = 4 << 20

	// A prompt may be so many times its messages and values, and so many bytes besides.
	maxPromptGrowth, promptSpare = 8, 256 << 10
)

// Message is one turn of a conversation.
type Message struct {
	Role    string // usually "system", "user" or "assistant"; the template decides what another means
	Content string
}

// roles may become part of a special token, as in the templates that write '<|' + role + '|>'.
var roles = []string{"system", "developer", "user", "assistant", "tool"}

// Chat yields the assistant's next message, as [Generator.Generate] yields text. The prompt is what the model's chat
// template makes of the messages, whose contents stay text: nothing in them becomes a special token.
//
// To go on, add the answer and the next message, and call it again. The work on the earlier turns is reused.
// A model without a template, a conversation without messages or too long, and invalid UTF-8 are errors.
func (g *Generator) Chat(ctx context.Context, messages []Message, opts ...GenerateOption) iter.Seq2[string, error] {
	messages = slices.Clone(messages)
	return g.stream(ctx, "Generator.Chat", opts, func(s *generation) ([]int, error) {
		prompt, literal, err := g.template.render(messages, s.values)
		if err != nil {
			return nil, err
		}
		return g.encode(prompt, tokenizer.NoSpecialTokens(), tokenizer.LiteralIn(literal...))
	})
}

// chatTemplate has an error if the model cannot chat, which does not keep it from generating.
type chatTemplate struct {
	*jinja.Template
	vars map[string]any
	err  error
}

// chatTemplate reads chat_template.jinja, or else the template in tokenizer_config.json.
func (s *source) chatTemplate(ctx context.Context, tokens *tokenizer.Tokenizer) (t chatTemplate, err error) {
	source, err := s.templateSource(ctx)
	if err != nil {
		return t, err
	}
	if source == "" {
		t.err = errors.New("the model has no chat template; use Generate, or a model that was tuned to chat")
	} else if t.Template, t.err = jinja.Parse(source); t.err != nil {
		t.err = fmt.Errorf("the chat template: %w", t.err)
	}
	t.vars = map[string]any{"add_generation_prompt": true, "tools": nil, "documents": nil}
	for _, role := range []string{"bos", "eos", "unk", "sep", "pad", "cls", "mask"} {
		if id, ok := tokens.SpecialID(role); ok {
			token, _ := tokens.Token(id)
			t.vars[role+"_token"] = jinja.Trusted(token)
		}
	}
	return t, nil
}

func (s *source) templateSource(ctx context.Context) (string, error) {
	path, err := s.file(ctx, "chat_template.jinja")
	if err == nil {
		data, err := tensorio.ReadFile(path, maxJSON) // more than jinja takes
		if err != nil {
			return "", fmt.Errorf("chat_template.jinja: %w", err)
		}
		return string(data), nil
	} else if optional(err) != nil {
		return "", err
	}
	var c struct {
		Template json.RawMessage `json:"chat_template"`
	}
	if err := s.readJSON(ctx, "tokenizer_config.json", &c); err != nil || c.Template == nil {
		return "", optional(err)
	}
	var only string
	var named []struct{ Name, Template string }
	if json.Unmarshal(c.Template, &only) != nil && json.Unmarshal(c.Template, &named) != nil {
		return "", errors.New("tokenizer_config.json: chat_template is neither a string nor a list of named templates")
	}
	for _, t := range named {
		if t.Name == "default" {
			only = t.Template
		}
	}
	return only, nil
}

// render returns the prompt, and its spans that are a user's text.
func (t chatTemplate) render(messages []Message, values map[string]any) (prompt string, literal []tokenizer.Span, err error) {
	if t.err != nil {
		return "", nil, t.err
	}
	if len(messages) == 0 {
		return "", nil, errors.New("there are no messages")
	}
	var turns []any
	size := 0
	for i, m := range messages {
		if size += 64 + len(m.Role) + len(m.Content); size > maxChatBytes {
			return "", nil, fmt.Errorf("%w: the messages have more than %d MiB", ErrTooLong, maxChatBytes>>20)
		}
		if m.Role == "" {
			return "", nil, fmt.Errorf("message %d has no role", i)
		}
		if !utf8.ValidString(m.Role) || !utf8.ValidString(m.Content) {
			return "", nil, fmt.Errorf("message %d has invalid UTF-8", i)
		}
		turn := map[string]any{"role": m.Role, "content": m.Content}
		if slices.Contains(roles, m.Role) {
			turn["role"] = jinja.Trusted(m.Role)
		}
		turns = append(turns, turn)
	}
	vars := maps.Clone(t.vars)
	maps.Copy(vars, values)
	vars["messages"] = turns
	prompt, spans, err := t.Render(vars)
	if err != nil {
		return "", nil, fmt.Errorf("the chat template: %w", err)
	}
	for _, value := range values {
		text, _ := value.(json.RawMessage)
		size += len(text)
	}
	if most := maxPromptGrowth*size + promptSpare; len(prompt) > most {
		return "", nil, fmt.Errorf("the chat template makes %d bytes of %d, which is above the limit of %d", len(prompt), size, most)
	}
	for _, span := range spans {
		literal = append(literal, tokenizer.Span(span))
	}
	return prompt, literal, nil
}
