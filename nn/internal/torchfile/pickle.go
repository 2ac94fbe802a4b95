package torchfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/reef-ml/reef/internal/tensorio"
)

// The limits of all pickles in a file. A tensor takes about 30 instructions.
const (
	maxPickleBytes  = 32 << 20
	maxInstructions = 2_000_000
)

// The values of a pickle are these, and nil, bool, int64, string, storage and tensor.
type (
	tuple  []any
	list   struct{ items []any }
	dict   struct{ pairs []any } // keys and values in turn
	global string                // module.name
	opaque struct{}              // has no bearing on the weights
)

var errMalformed = errors.New("its pickle is malformed")

// machine reads the pickles of Python's protocols 2 to 5 as data. Nothing that they name is looked up or called.
type machine struct {
	in           *bufio.Reader
	read         int64 // bytes
	instructions int
	storages     map[string]*storage

	stack []any
	marks []int
	memo  map[uint64]any
	err   error // the first
}

func newMachine(r io.Reader) *machine {
	return &machine{in: bufio.NewReader(r), storages: map[string]*storage{}}
}

func (m *machine) fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

func (m *machine) require(ok bool) bool {
	if !ok {
		m.fail(errMalformed)
	}
	return ok
}

func (m *machine) bytes(n uint64) []byte {
	if n > uint64(maxPickleBytes-m.read) {
		m.fail(fmt.Errorf("its pickle is above the limit of %d MiB", maxPickleBytes>>20))
		return nil
	}
	data, err := tensorio.ReadUpTo(m.in, int(n))
	if m.read += int64(len(data)); err != nil {
		m.fail(err)
	} else if len(data) < int(n) {
		m.fail(errTruncated)
	}
	return data
}

// number reads an unsigned integer of up to eight bytes.
func (m *machine) number(size int) uint64 {
	var word [8]byte
	copy(word[:], m.bytes(uint64(size)))
	return binary.LittleEndian.Uint64(word[:])
}

func (m *machine) line() string {
	line, err := m.in.ReadSlice('\n')
	m.read += int64(len(line))
	m.require(err == nil && m.read <= maxPickleBytes)
	return strings.TrimSuffix(string(line), "\n")
}

func (m *machine) push(v any) { m.stack = append(m.stack, v) }

// take pops n values.
func (m *machine) take(n int) tuple {
	values := make(tuple, max(n, 0))
	if rest := len(m.stack) - n; m.require(n >= 0 && rest >= 0) {
		copy(values, m.stack[rest:])
		m.stack = m.stack[:rest]
	}
	return values
}

// marked pops the values since the last mark.
func (m *machine) marked() tuple {
	last := len(m.marks) - 1
	if !m.require(last >= 0) {
		return nil
	}
	mark := m.marks[last]
	m.marks = m.marks[:last]
	return m.take(len(m.stack) - mark)
}

func (m *machine) top() any {
	if !m.require(len(m.stack) > 0) {
		return nil
	}
	return m.stack[len(m.stack)-1]
}

// extend adds to the container at the top of the stack.
func (m *machine) extend(items tuple) {
	switch c := m.top().(type) {
	case *list:
		c.items = append(c.items, items...)
	case *dict:
		m.require(len(items)%2 == 0)
		c.pairs = append(c.pairs, items...)
	default:
		m.require(c == opaque{})
	}
}

// load reads the next pickle.
func (m *machine) load() (any, error) {
	m.stack, m.marks, m.memo = nil, nil, map[uint64]any{}
	for m.err == nil {
		if m.instructions++; m.instructions > maxInstructions {
			return nil, fmt.Errorf("its pickle has more than the limit of %d instructions", maxInstructions)
		}
		if op := byte(m.number(1)); op != '.' {
			m.step(op)
		} else if result := m.top(); m.err == nil {
			return result, nil
		}
	}
	return nil, m.err
}

// lengthBytes has the size of the number that follows an instruction.
var lengthBytes = [256]int{
	0x80: 1, 0x95: 8, 'K': 1, 'M': 2, 'J': 4, 'G': 8, 0x8a: 1, 0x8b: 4, 'q': 1, 'r': 4, 'h': 1, 'j': 4,
	'U': 1, 'T': 4, 0x8c: 1, 'X': 4, 0x8d: 8, 'C': 1, 'B': 4, 0x8e: 8, 0x96: 8,
}

// step carries out an instruction. The comments have the names that Python's pickletools gives them.
func (m *machine) step(op byte) {
	switch n := m.number(lengthBytes[op]); op {
	case 0x80, 0x95: // PROTO, FRAME
	case 'N': // NONE
		m.push(nil)
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		m.push(op == 0x88)
	case 'K', 'M', 'J': // BININT1, BININT2, BININT
		m.push(int64(int32(n)))
	case 0x8a, 0x8b: // LONG1, LONG4
		if n > 8 {
			m.bytes(n)
			m.push(opaque{})
		} else {
			m.push(int64(m.number(int(n))) << (64 - 8*n) >> (64 - 8*n))
		}
	case 'G', 0x8f: // BINFLOAT, EMPTY_SET
		m.push(opaque{})
	case 'U', 'T', 0x8c, 'X', 0x8d, 'C', 'B', 0x8e, 0x96: // the kinds of strings and bytes
		m.push(string(m.bytes(n)))
	case '(': // MARK
		m.marks = append(m.marks, len(m.stack))
	case ')': // EMPTY_TUPLE
		m.push(tuple{})
	case 0x85, 0x86, 0x87: // TUPLE1 to TUPLE3
		m.push(m.take(int(op - 0x84)))
	case 't', 0x91: // TUPLE, FROZENSET
		m.push(m.marked())
	case ']': // EMPTY_LIST
		m.push(new(list))
	case '}': // EMPTY_DICT
		m.push(new(dict))
	case 'a': // APPEND
		m.extend(m.take(1))
	case 's': // SETITEM
		m.extend(m.take(2))
	case 'e', 'u', 0x90: // APPENDS, SETITEMS, ADDITEMS
		m.extend(m.marked())
	case 'q', 'r': // BINPUT, LONG_BINPUT
		m.memo[n] = m.top()
	case 0x94: // MEMOIZE
		m.memo[uint64(len(m.memo))] = m.top()
	case 'h', 'j': // BINGET, LONG_BINGET
		value, ok := m.memo[n]
		m.require(ok)
		m.push(value)
	case 'c': // GLOBAL
		m.push(m.global(m.line(), m.line()))
	case 0x93: // STACK_GLOBAL
		names := m.take(2)
		m.push(m.global(at[string](m, names, 0), at[string](m, names, 1)))
	case 'R', 0x81: // REDUCE, NEWOBJ
		call := m.take(2)
		m.push(m.rebuild(at[global](m, call, 0), at[tuple](m, call, 1)))
	case 'b': // BUILD, whose attributes are no weights
		m.take(1)
	case 'Q': // BINPERSID
		m.push(m.storage(at[tuple](m, m.take(1), 0)))
	default:
		m.fail(fmt.Errorf("its pickle has the instruction %#02x, which torch.save does not write", op))
	}
}

// at returns an element that must have a certain type.
func at[T any](m *machine, values tuple, i int) (value T) {
	ok := i < len(values)
	if ok {
		value, ok = values[i].(T)
	}
	m.require(ok)
	return value
}
