// Command chat talks with a language model in the terminal. On its first run it
// downloads the default model, of 270 MB, from the Hugging Face hub.
//
// Each line is a message. Ctrl-C interrupts an answer, /new starts again, and
// /quit or the end of the input ends the program.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/reef-ml/reef/examples/internal/device"
	"github.com/reef-ml/reef/nn/pretrained"
)

func main() {
	model := flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a `name` on the hub, or a folder")
	system := flag.String("system", "", "the system `message`, in place of the model's own")
	temperature := flag.Float64("temperature", 0.3, "0 always takes the likeliest token")
	tokens := flag.Int("tokens", 512, "the most tokens in an answer")
	dev := device.ParseFlags()
	generator, err := pretrained.NewGenerator(context.Background(), dev, *model)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s is listening. Ctrl-C interrupts it, /new starts again, and /quit leaves.\n", *model)
	c := chat{generator, os.Stdout, []pretrained.GenerateOption{pretrained.Temperature(*temperature), pretrained.MaxTokens(*tokens)}}
	if err := c.run(*system, os.Stdin); err != nil {
		log.Fatal(err)
	}
}

type chat struct {
	generator *pretrained.Generator
	out       io.Writer
	options   []pretrained.GenerateOption
}

func (c chat) run(system string, in io.Reader) error {
	var opening []pretrained.Message
	if system != "" {
		opening = []pretrained.Message{{Role: "system", Content: system}}
	}
	var turns []pretrained.Message
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, 1<<20)
	for fmt.Fprint(c.out, "\n> "); lines.Scan(); fmt.Fprint(c.out, "\n> ") {
		line := strings.ToValidUTF8(strings.TrimSpace(lines.Text()), "\uFFFD")
		switch line {
		case "/quit":
			return nil
		case "/new":
			turns = nil
			continue
		case "":
			continue
		}
		asked := slices.Concat(turns, []pretrained.Message{{Role: "user", Content: line}})
		answer, err := c.answer(slices.Concat(opening, asked))
		for errors.Is(err, pretrained.ErrTooLong) && len(asked) > 1 {
			asked = asked[2:] // forget the oldest question and its answer
			answer, err = c.answer(slices.Concat(opening, asked))
		}
		switch {
		case errors.Is(err, pretrained.ErrTooLong):
			fmt.Fprintln(c.out, "[that message is too long for the model]")
		case err != nil:
			return err
		default:
			turns = slices.Concat(asked, []pretrained.Message{{Role: "assistant", Content: answer}})
		}
	}
	fmt.Fprintln(c.out)
	return lines.Err()
}

// answer prints the assistant's message as it comes, and returns it.
func (c chat) answer(messages []pretrained.Message) (string, error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var text strings.Builder
	var outcome pretrained.Outcome
	for piece, err := range c.generator.Chat(ctx, messages, append(c.options, pretrained.Report(&outcome))...) {
		if err != nil && ctx.Err() == nil {
			return "", err
		}
		fmt.Fprint(c.out, piece)
		text.WriteString(piece)
	}
	if outcome.Reason != pretrained.EndOfText {
		fmt.Fprintf(c.out, " [%s]", outcome.Reason)
	}
	fmt.Fprintln(c.out)
	return text.String(), nil
}
