package model

import "testing"

func TestTableAlwaysHasAFreeSlot(t *testing.T) {
	table := newTable(0)
	for i := range int32(100) {
		if table.insert(pairKey(i, i)); table.count >= len(table.slots) {
			t.Fatalf("%d keys fill the table", table.count)
		}
	}
}
