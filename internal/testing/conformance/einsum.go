package conformance

import (
	"fmt"
	"strings"

	"github.com/reef-ml/reef/ops"
)

func init() { table("einsum", einsumCases) }

func einsumCases() []opCase {
	row := func(equation string, in ...input) opCase {
		names := strings.Join(strings.Split("abcde"[:len(in)], ""), ", ")
		return opCase{fmt.Sprintf("torch.einsum(%q, %s)", equation, names), func(in []node) node { return ops.Einsum(equation, in...) }, in}
	}
	return []opCase{
		row("", floats()),
		row("ji", floats(3, 4)),
		row("aB", floats(3, 4)),
		row("ii", floats(5, 5)),
		row("ii->i", floats(1, 1)),
		row("ii->i", floats(0, 0)),
		row("ijij->ji", floats(2, 3, 2, 3)),
		row("i...i", floats(3, 2, 4, 3)),
		row("ijk->ki", floats(2, 3, 4)),
		row("...j->j", floats(2, 3, 4)),
		row(",i", floats(), floats(3)),
		row("i,i", floats(7), floats(7)),
		row("i,j", floats(3), floats(4)),
		row("bi,bi->b", floats(3, 5), floats(3, 5)),
		row("ij,ij->ji", floats(3, 1), floats(3, 4)),
		row("ij, jk -> ik", floats(3, 5), floats(5, 7)),
		row("ij,jk", floats(3, 0), floats(0, 2)),
		row("ij,jk", floats(3, 1), floats(4, 2)),
		row("ij,jk", floats(3, 1), floats(0, 2)),
		row("ij,kl->ik", floats(2, 3), floats(4, 5)),
		row("iij,jkk->ik", floats(3, 3, 2), floats(2, 4, 4)),
		row("ii,ij->j", floats(1, 1), floats(3, 2)),
		row("bij,bjk->bik", floats(0, 3, 4), floats(0, 4, 2)),
		row("bqhd,bkhd->bhqk", floats(2, 3, 2, 4), floats(2, 5, 2, 4)),
		row("...ij,...jk", floats(2, 1, 3, 4), floats(3, 4, 2)),
		row("a...b,b...->...a", floats(2, 3, 4), floats(4, 1)),
		row("abcd,dbe->eca", floats(2, 3, 2, 3), floats(3, 3, 2)),
		row("bn,anm,bm->ba", small(2, 5), small(3, 5, 4), small(2, 4)),
		row("i,i,i", small(5), small(5), small(5)),
		row("ij,kl,jk,l,m->mi", small(2, 3), small(4, 5), small(3, 4), small(5), small(2)),
		row("ij,jk->k", ints(-3, 3, 2, 3), ints(-3, 3, 3, 4)),
		row("ii,i", ints(-3, 3, 4, 4), ints(-3, 3, 4)),
	}
}
