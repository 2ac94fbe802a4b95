//go:build (amd64 || arm64) && !noasm

package kernel

import (
	"math"
	"strings"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Each table pairs assembly with the place of its portable twin, which init
// overwrites and the tests compare it with.

type vectorMap struct {
	family   *Family
	f32, f64 Map
}

var vectorMaps = map[string]vectorMap{
	"add": {Add, addF32, addF64}, "sub": {Sub, subF32, subF64},
	"mul": {Mul, mulF32, mulF64}, "div": {Div, divF32, divF64},
	"max": {Max, maxF32, maxF64}, "min": {Min, minF32, minF64},
	"neg": {Neg, negF32, negF64}, "abs": {Abs, absF32, absF64},
	"sign": {Sign, signF32, signF64}, "sqrt": {Sqrt, sqrtF32, sqrtF64},
	"floor": {Floor, floorF32, floorF64}, "ceil": {Ceil, ceilF32, ceilF64}, "round": {Round, roundF32, roundF64},
	"equal": {Equal, equalF32, equalF64}, "less": {Less, lessF32, lessF64}, "lessEqual": {LessEqual, lessEqualF32, lessEqualF64},
	"where": {Where, whereF32, whereF64},
	"exp":   {Exp, expF32, expF64}, "expm1": {Expm1, expm1F32, expm1F64},
	"log": {Log, logF32, logF64}, "log1p": {Log1p, log1pF32, log1pF64},
	"tanh": {Tanh, tanhF32, tanhF64}, "sigmoid": {Sigmoid, sigmoidF32, sigmoidF64},
	"sin":  {Sin, upTo[float32](0x1p17, sinF32, math.Sin), upTo[float64](0x1p28, sinF64, math.Sin)},
	"cos":  {Cos, upTo[float32](0x1p17, cosF32, math.Cos), upTo[float64](0x1p28, cosF64, math.Cos)},
	"tan":  {Tan, upTo[float32](0x1p17, tanF32, tan), upTo[float64](0x1p28, tanF64, tan)},
	"asin": {Asin, asinF32, asinF64}, "acos": {Acos, acosF32, acosF64}, "atan": {Atan, atanF32, atanF64}, "atan2": {Atan2, atan2F32, atan2F64},
	"erf": {Erf, erfF32, erfF64}, "erfinv": {Erfinv, nil, upTo[float64](0.999, erfinvF64, math.Erfinv)},
	"lgamma": {Lgamma, between[float32](0x1p-149, math.MaxFloat32, lgammaF32, lgamma), nil},
	"silu":   {SiLU, siluF32, siluF64}, "siluSlope": {SiLUSlope, siluSlopeF32, siluSlopeF64},
	"gelu": {GELU, geluF32, geluF64}, "geluSlope": {GELUSlope, geluSlopeF32, geluSlopeF64},
	"geluTanh": {GELUTanh, geluTanhF32, geluTanhF64}, "geluTanhSlope": {GELUTanhSlope, geluTanhSlopeF32, geluTanhSlopeF64},
	"pow": {Pow, powF32, powF64}, "powTerms": {PowTerms, powTermsF32, nil},
}

// named is a kernel with its name in the assembly.
type named struct {
	name string
	Map
}

var vectorLogic = map[*Family]named{And: {"andBool", andBool}, Or: {"orBool", orBool}, Xor: {"xorBool", xorBool}}

var vectorInts = map[*Family]named{
	Equal: {"equalI64", equalI64}, Less: {"lessI64", lessI64}, LessEqual: {"lessEqualI64", lessEqualI64}, Where: {"whereF64", whereF64},
	Add: {"addI64", addI64}, Sub: {"subI64", subI64}, Mul: {"mulI64", mulI64}, Neg: {"negI64", negI64}, Max: {"maxI64", maxI64}, Min: {"minI64", minI64},
	BitAnd: {"bitAndI64", bitAndI64}, BitOr: {"bitOrI64", bitOrI64}, BitXor: {"bitXorI64", bitXorI64},
	BitsUp: {"bitsUpI64", bitsUpI64}, BitsDown: {"bitsDownI64", bitsDownI64},
}

var vectorInt32s = map[*Family]named{
	Add: {"addI32", addI32}, Sub: {"subI32", subI32}, Mul: {"mulI32", mulI32}, Max: {"maxI32", maxI32}, Min: {"minI32", minI32},
	BitAnd: {"bitAndI32", bitAndI32}, BitOr: {"bitOrI32", bitOrI32}, BitXor: {"bitXorI32", bitXorI32},
	BitsUp: {"bitsUpI32", bitsUpI32}, BitsDown: {"bitsDownI32", bitsDownI32},
}

// Those without a name are partly Go, so no chain can call them.
var vectorCasts = map[[2]dtype.Type]named{
	{dtype.Float32, dtype.Float16}: {"f16ToF32", f16ToF32}, {dtype.Float16, dtype.Float32}: {"f32ToF16", f32ToF16},
	{dtype.Float32, dtype.BFloat16}: {"bf16ToF32", bf16ToF32}, {dtype.BFloat16, dtype.Float32}: {"f32ToBF16", f32ToBF16},
	{dtype.Float32, dtype.Float64}: {"f64ToF32", f64ToF32}, {dtype.Float64, dtype.Float32}: {"f32ToF64", f32ToF64},
	{dtype.Float32, dtype.Uint8}: {"u8ToF32", u8ToF32}, {dtype.Float32, dtype.Bool}: {"u8ToF32", u8ToF32},
	{dtype.Int64, dtype.Uint8}: {"u8ToI64", u8ToI64}, {dtype.Int64, dtype.Bool}: {"u8ToI64", u8ToI64},
	{dtype.Int64, dtype.Int32}: {"i32ToI64", i32ToI64}, {dtype.Int32, dtype.Int64}: {"i64ToI32", i64ToI32},
	{dtype.Float32, dtype.Int32}: {"i32ToF32", i32ToF32}, {dtype.Float32, dtype.Int64}: {"i64ToF32", i64ToF32}, {dtype.Float64, dtype.Int64}: {"i64ToF64", i64ToF64},
	{dtype.Float32, dtype.Int8}: {"i8ToF32", i8ToF32}, {dtype.Uint8, dtype.Float32}: {"f32ToU8", f32ToU8},
	{dtype.Int32, dtype.Float32}: {"", ifSmall(smallF32ToI32, casts[dtype.Int32][dtype.Float32])},
	{dtype.Int64, dtype.Float32}: {"", ifSmall(smallF32ToI64, casts[dtype.Int64][dtype.Float32])},
}

type vectorReducer[A any] struct {
	reducer        *Reducer[A]
	size           int // of an element
	rows, fourRows func(acc *A, x unsafe.Pointer, rows, cols int)
	cols, fourCols func(acc *A, x unsafe.Pointer, n, stride int) // n is a positive multiple of Lanes
}

var vectorReducers = map[string]vectorReducer[float64]{
	"sum":        {Sum32, 4, sumRows, sumFourRows, sumCols, sumFourCols},
	"sumAbs":     {SumAbs32, 4, sumAbsRows, sumAbsFourRows, sumAbsCols, sumAbsFourCols},
	"sumSquares": {SumSquares32, 4, sumSquaresRows, sumSquaresFourRows, sumSquaresCols, sumSquaresFourCols},
	"sumTerms":   {SumTerms, 8, sumTermsRows, sumTermsFourRows, sumTermsCols, sumTermsFourCols},
	"nonZeros":   {NonZeros[dtype.Float32], 4, nonZerosRows, nonZerosFourRows, nonZerosCols, nonZerosFourCols},
	"largest":    {Largest[dtype.Float32], 4, largestRows, largestFourRows, largestCols, largestFourCols},
	"smallest":   {Smallest[dtype.Float32], 4, smallestRows, smallestFourRows, smallestCols, smallestFourCols},
	"maxAbs":     {MaxAbs[dtype.Float32], 4, maxAbsRows, maxAbsFourRows, maxAbsCols, maxAbsFourCols},
	"minAbs":     {MinAbs[dtype.Float32], 4, minAbsRows, minAbsFourRows, minAbsCols, minAbsFourCols},
	"largest64":  {Largest[dtype.Float64], 8, largest64Rows, largest64FourRows, largest64Cols, largest64FourCols},
	"smallest64": {Smallest[dtype.Float64], 8, smallest64Rows, smallest64FourRows, smallest64Cols, smallest64FourCols},
	"maxAbs64":   {MaxAbs[dtype.Float64], 8, maxAbs64Rows, maxAbs64FourRows, maxAbs64Cols, maxAbs64FourCols},
}

var vectorIntReducers = map[string]vectorReducer[int64]{
	"sum":      {SumInt, 8, sumIntRows, sumIntFourRows, sumIntCols, sumIntFourCols},
	"largest":  {LargestInt, 8, largestIntRows, largestIntFourRows, largestIntCols, largestIntFourCols},
	"smallest": {SmallestInt, 8, smallestIntRows, smallestIntFourRows, smallestIntCols, smallestIntFourCols},
}

// twins keeps the portable kernels that assembly has replaced.
var twins = struct {
	maps     map[*Family]Family
	reducers map[string]Reducer[float64]
}{map[*Family]Family{}, map[string]Reducer[float64]{}}

func init() {
	if !hasVectors {
		return
	}
	vectorized = true
	install := func(family *Family, t dtype.Type, m named) {
		if _, ok := twins.maps[family]; !ok {
			twins.maps[family] = *family
		}
		if m.Map != nil {
			family[t] = m.Map
		}
		if m.Map != nil && family != Sin && family != Cos && family != Tan && family != Erfinv && family != Lgamma { // which are partly Go
			inRegisters := strings.TrimSuffix(m.name, "F32")
			if _, ok := linkCodes[inRegisters]; inRegisters == m.name || !ok && family != Where {
				inRegisters = ""
			}
			chained[mapKey{family: family, from: t}] = [2]string{m.name, inRegisters}
		}
	}
	for name, m := range vectorMaps {
		install(m.family, dtype.Float32, named{name + "F32", m.f32})
		install(m.family, dtype.Float64, named{name + "F64", m.f64})
	}
	for family, m := range vectorLogic {
		install(family, dtype.Bool, m)
	}
	for family, m := range vectorInts {
		install(family, dtype.Int64, m)
	}
	for family, m := range vectorInt32s {
		install(family, dtype.Int32, m)
	}
	Div[dtype.Int64] = vectorFloorDiv
	for pair, m := range vectorCasts {
		to, from := pair[0], pair[1]
		if casts[to][from] = withExactTail(m.Map, casts[to][from], to.Size(), from.Size()); m.name != "" {
			chained[mapKey{to: to, from: from}] = [2]string{m.name}
		}
	}
	chained[mapKey{to: dtype.Float32, from: dtype.Bool}] = [2]string{"u8ToF32", "toFloat"}
	chained[mapKey{to: dtype.Float32, from: dtype.BFloat16}] = [2]string{"bf16ToF32", "loadBF16"}
	chained[mapKey{to: dtype.BFloat16, from: dtype.Float32}] = [2]string{"f32ToBF16", "toBF16"}
	installWide()
	for _, v := range vectorIntReducers {
		v.install()
	}
	for name, v := range vectorReducers {
		twins.reducers[name] = *v.reducer
		v.install()
	}
	installProducts()
	installConvolutions()
	installQuantized()
	installOwn()
	tiles = tilings[len(tilings)-1]
}

// withExactTail makes a cast touch exactly N elements, by leaving the last few to its twin.
func withExactTail(vector, twin Map, toSize, fromSize int) Map {
	return func(a *Args) {
		body, tail := a.N&^(Lanes-1), a.N%Lanes
		if a.N = body; body > 0 {
			vector(a)
		}
		if tail > 0 {
			a.Dst, a.Src[0].Ptr, a.N = unsafe.Add(a.Dst, body*toSize), unsafe.Add(a.Src[0].Ptr, body*fromSize), tail
			twin(a)
		}
	}
}

func upTo[T float](limit float64, vector Map, scalar func(float64) float64) Map {
	return between[T](-limit, limit, vector, scalar)
}

// between completes a kernel that only takes some range, by giving each other element to the scalar function.
// Only a Float32 one may begin above -limit.
func between[T float](low, limit float64, vector Map, scalar func(float64) float64) Map {
	return func(a *Args) {
		x := a.Src[0]
		if isWithin[T](low, limit, x.Ptr, max(a.N&x.Mask, 1)) {
			vector(a)
			return
		}
		var saved [4 * Lanes]T // since Dst may be the source
		for first, dst := 0, Slice[T](a.Dst, a.N); first < len(dst); first += len(saved) {
			a.Dst, a.Src[0].Ptr, a.N = Pointer(dst[first:]), unsafe.Pointer(at[T](x.Ptr, first&x.Mask)), min(len(saved), len(dst)-first)
			if isWithin[T](low, limit, a.Src[0].Ptr, max(a.N&x.Mask, 1)) {
				vector(a)
				continue
			}
			for i := range a.N {
				saved[i] = element[T](a.Src[0], i)
			}
			vector(a)
			for i, v := range saved[:a.N] {
				if !(low <= float64(v) && float64(v) <= limit) {
					dst[first+i] = T(scalar(float64(v)))
				}
			}
		}
	}
}

// ifSmall completes a cast that only takes Float32 values which fit an Int32.
func ifSmall(vector, twin Map) Map {
	return func(a *Args) {
		if isWithin[float32](-math.MaxInt32, math.MaxInt32, a.Src[0].Ptr, a.N) {
			vector(a)
		} else {
			twin(a)
		}
	}
}

// vectorFloorDiv divides in float64, if the integers are so small that this is exact.
func vectorFloorDiv(a *Args) {
	isSmall := func(x Operand) bool { return Within(Slice[int64](x.Ptr, max(a.N&x.Mask, 1)), -1<<50, 1<<50) }
	if isSmall(a.Src[0]) && isSmall(a.Src[1]) {
		smallDivI64(a)
	} else {
		floorDiv(a)
	}
}

func isWithin[T float](low, limit float64, x unsafe.Pointer, n int) bool {
	largest, smallest := 0.0, limit
	if low > -limit {
		smallestRows(&smallest, x, 1, n)
	}
	if unsafe.Sizeof(T(0)) == 4 {
		maxAbsRows(&largest, x, 1, n)
	} else {
		maxAbs64Rows(&largest, x, 1, n)
	}
	return low <= smallest && largest <= limit
}

func (v vectorReducer[A]) install() {
	v.reducer.Rows = func(acc []A, x unsafe.Pointer, cols int) {
		done := 0
		if len(acc) >= 4 && cols <= 256 {
			done = len(acc) &^ 3
			v.fourRows(&acc[0], x, done, cols)
		}
		if done < len(acc) {
			v.rows(&acc[done], unsafe.Add(x, done*cols*v.size), len(acc)-done, cols)
		}
	}
	twin := v.reducer.Cols
	fold := func(vector func(*A, unsafe.Pointer, int, int), acc []A, x unsafe.Pointer, rows, stride int) {
		body := len(acc) &^ (Lanes - 1)
		if body > 0 {
			vector(&acc[0], x, body, stride)
		}
		for row := 0; row < rows && body < len(acc); row++ {
			twin(acc[body:], unsafe.Add(x, row*stride+body*v.size))
		}
	}
	v.reducer.Cols = func(acc []A, x unsafe.Pointer) { fold(v.cols, acc, x, 1, 0) }
	v.reducer.fourCols = func(acc []A, x unsafe.Pointer, stride int) { fold(v.fourCols, acc, x, 4, stride) }
}
