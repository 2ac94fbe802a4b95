package graph

import (
	"fmt"
	"go/token"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/reef-ml/reef/storage"
)

// Error is a misuse of an op, or a fault that an op met in its data. Ops panic
// with it, and the function that called the build callback returns it.
type Error struct {
	Op     string   // the op that failed
	Inputs []string // their types and shapes, as in "float32[2 3]"
	Reason string
	File   string // of the call in your code that led to the op
	Line   int

	called  string // the function named in that call, such as "nn.CrossEntropy"
	astray  bool   // whether it arose on a goroutine with none of the user's code
	watched bool   // whether WatchNaN or WatchInf raised it
}

func (e *Error) Error() string {
	op := e.Op
	if strings.HasSuffix(e.called, "."+e.Op) {
		op = e.called
	} else if e.called != "" {
		op = e.called + ": " + e.Op
	}
	return fmt.Sprintf("%s:%d: %s(%s): %s", e.File, e.Line, op, strings.Join(e.Inputs, ", "), e.Reason)
}

var modulePrefix = strings.TrimSuffix(reflect.TypeFor[Error]().PkgPath(), "graph")

func newError(op string, in []*Node, format string, args ...any) *Error {
	return siteOf(op, in).error(fmt.Sprintf(format, args...))
}

// site is what an Error needs to know of a use of an op. It is cheap to take, and does not keep the graph.
type site struct {
	op      string
	in      []signature
	callers []uintptr
}

// signature is the type and the shape of a node. The zero value is that of nil.
type signature struct {
	dataType storage.DataType
	shape    []int
}

func (n *Node) signature() signature { return signature{n.DataType(), n.orNothing().value.Shape} }

func (s signature) String() string {
	if s.dataType == 0 {
		return "nil"
	}
	return fmt.Sprintf("%v%v", s.dataType, s.shape)
}

func siteOf(op string, in []*Node) site {
	var callers [64]uintptr
	s := site{op, make([]signature, len(in)), slices.Clone(callers[:runtime.Callers(2, callers[:])])}
	for i, n := range in {
		s.in[i] = n.signature()
	}
	return s
}

func (s site) error(reason string) *Error {
	e := &Error{Op: s.op, Reason: reason}
	for _, in := range s.in {
		e.Inputs = append(e.Inputs, in.String())
	}
	e.locate(s.callers)
	return e
}

// locate looks for the user's code among the callers, and returns its place there.
func (e *Error) locate(callers []uintptr) (pc uintptr) {
	frames := runtime.CallersFrames(callers)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		pc, e.File, e.Line, e.astray = frame.PC, frame.File, frame.Line, frame.Function == "runtime.goexit"
		name, inModule := strings.CutPrefix(frame.Function, modulePrefix)
		top := name[:max(strings.IndexAny(name, "./"), 0)]
		if !inModule || top != "graph" && top != "ops" && top != "nn" || strings.HasSuffix(frame.File, "_test.go") {
			break
		}
		e.called = strings.NewReplacer("[...]", "", "(*", "", ")", "").Replace(name[strings.LastIndex(name, "/")+1:])
		if parts := strings.Split(e.called, "."); len(parts) == 3 && !token.IsExported(parts[1]) {
			e.called = parts[0] + "." + parts[2] // a promoted method, of a type that the caller never sees
		}
	}
	return pc
}
