#!/usr/bin/env bash
# Prints the arm64 instructions per element of each kernel in BenchmarkKernels, and of its twin, from a trace by qemu-aarch64.
# An argument picks some by a regular expression.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
single=-one-insn-per-tb
qemu-aarch64 -h | grep -q -- $single || single=-singlestep # before version 8.1

for tags in asm noasm; do
	GOARCH=arm64 go test -c -tags $tags -o "$work/test" .
	# The ranges of addresses of the kernels, what they call, and the timer.
	traced=$(go tool nm -n "$work/test" | awk '
		{ wanted = $2 ~ /[Tt]/ && /internal\/kernel\.| math\.|runtime\.memmove|B\)\.(Reset|Stop)Timer$/ && !/Benchmark/ }
		wanted && !first { first = $1 }
		!wanted && first { print "0x" first "..0x" $1; first = "" }' | paste -s -d ,)
	# Each line of the trace is an instruction, and ends in the name of its function.
	GOMAXPROCS=1 qemu-aarch64 $single -d exec,nochain -dfilter "$traced" -D "$work/trace" "$work/test" -test.run '^$' -test.bench "Kernels/${1:-.}" -test.benchtime 1x >"$work/report"
	awk '/ResetTimer$/ { count = 0; timed = 1; next }
		/StopTimer$/ { if (timed && count) print count; timed = 0; next }
		{ count++ }' "$work/trace" >"$work/counts"
	grep elements/op "$work/report" | paste - "$work/counts" | awk '{ sub(/.*\//, "", $1); printf "%s %.2f\n", $1, $7 / $5 }' >"$work/$tags"
done
echo kernel NEON Go
cut -d ' ' -f 2 "$work/noasm" | paste -d ' ' "$work/asm" -
