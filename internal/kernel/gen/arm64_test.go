package main

// These tests read the committed arm64 assembly with llvm-mc and llvm-mca, of LLVM 17 or later.

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const assembly = "../vector_arm64.s"

func output(t *testing.T, input string, command ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stderr, cmd.Env = strings.NewReader(input), &complaints, append(os.Environ(), "GOARCH=arm64")
	out, err := cmd.Output()
	if err != nil || complaints.Len() > 0 {
		t.Fatalf("%v: %v\n%.2000s", command, err, complaints.String())
	}
	return string(out)
}

// llvmMC returns one line for each instruction.
func llvmMC(t *testing.T, input string, flags ...string) []string {
	out := output(t, input, append([]string{"llvm-mc", "-triple=aarch64", "-mattr=+dotprod,+bf16"}, flags...)...)
	return slices.DeleteFunc(strings.Split(strings.TrimSpace(out), "\n"), func(line string) bool { return strings.TrimSpace(line) == ".text" })
}

func TestWordsAreWhatTheirCommentsSay(t *testing.T) {
	text, err := os.ReadFile(assembly)
	if err != nil {
		t.Fatal(err)
	}
	distinct := strings.Join(slices.Compact(slices.Sorted(strings.Lines(string(text)))), "")
	words := regexp.MustCompile(`WORD \$0x(..)(..)(..)(..) // (.*)`).FindAllStringSubmatch(distinct, -1)
	var bytes, comments strings.Builder
	for _, w := range words {
		fmt.Fprintf(&bytes, "0x%s 0x%s 0x%s 0x%s\n", w[4], w[3], w[2], w[1])
		fmt.Fprintln(&comments, w[5])
	}
	// Both go through LLVM, which settles how each is spelled.
	got, want := llvmMC(t, bytes.String(), "-disassemble", "-show-encoding"), llvmMC(t, comments.String(), "-show-encoding")
	if n := strings.Count(distinct, "WORD"); n == 0 || len(got) != n || len(want) != n {
		t.Fatalf("%d words and %d comments of %d were read", len(got), len(want), n)
	}
	for i, w := range words {
		if got[i] != want[i] {
			t.Fatalf("%s is%s, and its comment%s", w[0], got[i], want[i])
		}
	}
}

// machineCode returns the instructions that Go's assembler makes of each function.
func machineCode(t *testing.T) map[string][]string {
	include := filepath.Join(strings.TrimSpace(output(t, "", "go", "env", "GOROOT")), "pkg", "include")
	listing := output(t, "", "go", "tool", "asm", "-S", "-p", "kernel", "-I", include, "-o", filepath.Join(t.TempDir(), "o"), assembly)
	start, dump := regexp.MustCompile(`^(?:kernel\.)?(\S+) (S[A-Z]+) `), regexp.MustCompile(`^\t0x[0-9a-f]{4,}((?: [0-9a-f]{2}){4,16}) `)
	var bytes strings.Builder
	name, count, spans := "", 0, map[string][2]int{}
	for line := range strings.Lines(listing) {
		if m := start.FindStringSubmatch(line); m != nil {
			if name = ""; m[2] == "STEXT" {
				name, spans[m[1]] = m[1], [2]int{count, count}
			}
		} else if m := dump.FindStringSubmatch(line); m != nil && name != "" {
			fmt.Fprintln(&bytes, strings.ReplaceAll(m[1], " ", " 0x"))
			count += len(m[1]) / 12
			spans[name] = [2]int{spans[name][0], count}
		}
	}
	all, code := llvmMC(t, bytes.String(), "-disassemble"), map[string][]string{}
	if count == 0 || len(all) != count {
		t.Fatalf("%d instructions of %d were read", len(all), count)
	}
	for name, span := range spans {
		code[name] = all[span[0]:span[1]]
	}
	return code
}

func TestNoKernelTouchesAReservedRegister(t *testing.T) {
	reserved := regexp.MustCompile(`\b[wx](18|28)\b`) // the platform's, and the goroutine's
	for name, code := range machineCode(t) {
		if code[0] == "\tldr\tx16, [x28, #16]" { // Go's assembler checks the stack's bound for a large frame
			code = code[1:]
		}
		if i := slices.IndexFunc(code, reserved.MatchString); i >= 0 {
			t.Errorf("%s has%s", name, code[i])
		}
	}
}

// The processors that have no extension must meet none of its instructions.
func TestExtensionsStayInTheirKernels(t *testing.T) {
	for name, code := range machineCode(t) {
		for mnemonic, prefix := range map[string]string{"sdot": "dotTile", "bfcvtn": "f32ToBF16"} {
			if has := len(only(code, mnemonic)) > 0; has != strings.HasPrefix(name, prefix) {
				t.Errorf("%s has %s: %v", name, mnemonic, has)
			}
		}
	}
}

func only(code []string, mnemonic string) []string {
	return slices.DeleteFunc(slices.Clone(code), func(line string) bool { return strings.Fields(line)[0] != mnemonic })
}

// loopsWith returns the innermost loops that have so many of an instruction.
func loopsWith(code []string, mnemonic string, count int) (loops [][]string) {
	back, inner := regexp.MustCompile(`^\tb\.\w+\t#-(\d+)`), -1
	for end, line := range code {
		if m := back.FindStringSubmatch(line); m != nil {
			distance, _ := strconv.Atoi(m[1])
			if first := end - distance/4; first > inner && len(only(code[first:end], mnemonic)) == count {
				loops, inner = append(loops, code[first:end+1]), end
			}
		}
	}
	return loops
}

// cycles returns those of one round of a loop in LLVM's model of a core. All memory is in the L1 cache.
func cycles(t *testing.T, core string, loop []string) float64 {
	const rounds = 100
	report := output(t, strings.Join(loop, "\n"), "llvm-mca", "-mtriple=aarch64", "-mcpu="+core, fmt.Sprint("-iterations=", rounds), "-all-views=false", "-summary-view")
	total, _ := strconv.ParseFloat(regexp.MustCompile(`Total Cycles: +(\d+)`).FindStringSubmatch(report)[1], 64)
	return total / rounds
}

// The peak is that of a loop with only the multiplications. With -v it prints the estimates in docs/performance.md.
func TestProductsComeNearThePeak(t *testing.T) {
	code := machineCode(t)
	for _, k := range []struct {
		name, mnemonic string
		count          int // in a round of a whole tile
	}{{"tile2F32x32", "fmla", 96}, {"tile2F64x32", "fmla", 96}, {"along6x2F32", "fmla", 96}, {"dotTile4NEON", "sdot", 64}} {
		loops := loopsWith(code[k.name], k.mnemonic, k.count)
		if len(loops) == 0 {
			t.Errorf("%s has no loop with %d %s", k.name, k.count, k.mnemonic)
		}
		for _, loop := range loops {
			for _, core := range []string{"neoverse-n1", "neoverse-v2", "apple-m1"} {
				peak, taken := cycles(t, core, only(loop, k.mnemonic)), cycles(t, core, loop)
				t.Logf("%s on %s: %d instructions take %.1f cycles, which is %.0f%% of the peak", k.name, core, len(loop), taken, 100*peak/taken)
				if !(peak/taken >= 0.9) {
					t.Error("that is too little")
				}
			}
		}
	}
}
