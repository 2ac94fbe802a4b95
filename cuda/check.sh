#!/usr/bin/env bash
# Checks the GPU backend on a machine that has a GPU but need not have Go.
#
#   cuda/check.sh build [./package ...]     where Go is; writes .build/cuda/
#   cuda/check.sh test [pattern ...]        where the GPU is; one process per pattern of tests
#   cuda/check.sh conform [pattern]         the conformance suite or some of its parts, in $SHARDS processes (8)
#   cuda/check.sh sanitize tool [flag ...]  the same, under compute-sanitizer's memcheck or racecheck; SHORT=1 for its short form
#   cuda/check.sh bench [pattern]
#   cuda/check.sh run program [arg ...]     runs one of those packages
set -euo pipefail
cd "$(dirname "$0")/.."
built=.build/cuda
work=${TMPDIR:-/tmp}/reef-cuda-check
logs=${LOGS:-$work} shards=${SHARDS:-8} jobs=() files=()
tests=("$work/tests" -test.v -test.timeout "${TIMEOUT:-10m}")
export REEF_REQUIRE_CUDA=1

# The rename leaves alone a copy that another run is executing.
unpack() {
	mkdir -p "$work" "$logs"
	gzip -dc "$built/$1.gz" >"$work/$1.$$"
	chmod +x "$work/$1.$$"
	mv "$work/$1.$$" "$work/$1"
}

# start name command ...
start() {
	files+=("$logs/$1.log")
	"${@:2}" >"${files[-1]}" 2>&1 &
	jobs+=($!)
}

# A sanitizer that loses records says so, but may still count no errors.
report() {
	local status=0
	for i in "${!jobs[@]}"; do
		wait "${jobs[i]}" && ! grep -qE 'Internal Sanitizer Error|Error in printing' "${files[i]}" ||
			{ status=1 && echo "FAILED: ${files[i]}"; }
		sed -E '/^=== |^ +--- PASS/d' "${files[i]}" | sed -n 1,40p | cut -c1-200
	done
	exit $status
}

case ${1:-} in
build)
	mkdir -p "$built"
	export CGO_ENABLED=0
	go test -c -ldflags='-s -w' -o "$built/tests" ./cuda
	programs=("$built/tests")
	for package in "${@:2}"; do
		programs+=("$built/${package##*/}")
		go build -ldflags='-s -w' -o "${programs[-1]}" "$package"
	done
	gzip -1f "${programs[@]}"
	;;
test)
	unpack tests
	patterns=("${@:2}")
	[ ${#patterns[@]} -gt 0 ] || patterns=(.)
	for i in "${!patterns[@]}"; do
		start "test$i" "${tests[@]}" -test.run "${patterns[i]}"
	done
	report
	;;
conform)
	unpack tests
	for ((i = 0; i < shards; i++)); do
		start "conform$i" env REEF_TEST_SHARD="$i/$shards" "${tests[@]}" -test.run "^TestConformance\$/(${2:-})"
	done
	report
	;;
sanitize)
	unpack tests
	# Reef handles some API errors, such as a graph that cannot be patched, and Go has no C backtraces.
	# Each sanitizer gets ports of its own. racecheck loses track of a launch if another is
	# under way or another thread calls CUDA, as the garbage collector does to unload a program.
	[ "${2:?name a tool}" != racecheck ] || export REEF_TEST_SERIAL=1 GOGC=off GOMEMLIMIT=4GiB
	for ((i = 0; i < shards; i++)); do
		start "$2$i" env REEF_TEST_SHARD="$i/$shards" compute-sanitizer --tool "$2" --error-exitcode 1 \
			--force-blocking-launches --report-api-errors no --show-backtrace device --port $((49152 + 10 * i)) "${@:3}" \
			"${tests[@]}" -test.run '^TestConformance$' -test.parallel 1 -test.short="${SHORT:-0}"
	done
	report
	;;
bench)
	unpack tests
	"$work/tests" -test.run '^$' -test.bench "${2:-.}" -test.benchtime "${BENCHTIME:-100x}"
	;;
run)
	unpack "$2"
	"$work/$2" "${@:3}"
	;;
*)
	sed -n '2,9s/^# \?//p' "$0"
	exit 2
	;;
esac
