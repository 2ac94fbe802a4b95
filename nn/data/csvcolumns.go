package data

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// nameKey is what names that match have in common. A header may be written as a comment.
func nameKey(name string) string {
	name, _ = cutRemark(name)
	return loosely(name)
}

// matching returns the indices of the names that equal name, or else of those that do so loosely.
func matching(names []string, name string) []int { return (&columns{names: names}).matching(name) }

func (c *columns) matching(name string) []int {
	index := func(key func(string) string) map[string][]int {
		byKey := make(map[string][]int, len(c.names))
		for i, name := range c.names {
			byKey[key(name)] = append(byKey[key(name)], i)
		}
		return byKey
	}
	if c.exact == nil {
		c.exact = index(func(name string) string { return name })
	}
	if found := c.exact[name]; found != nil {
		return found
	}
	if c.loose == nil {
		c.loose = index(nameKey)
	}
	return c.loose[nameKey(name)]
}

// savedIndex matches what pandas calls a column of row names that it has read as data.
var savedIndex = regexp.MustCompile(`^Unnamed: 0(\.\d+)*$`)

// columns says what each column of a file is for.
type columns struct {
	names  []string
	inputs []int
	listed []string // for each input, the one category of it that Columns asks for, or ""
	label  int      // or -1
	blank  []int    // those that have no name, and so must be empty

	exact, loose map[string][]int // the indices of the names, once they are needed
}

func (c *columns) find(names ...string) (indices []int, err error) {
	for _, name := range names {
		switch found := c.matching(name); len(found) {
		case 0:
			return nil, fmt.Errorf("there is no column %q; the header has %s", name, listing(c.names))
		case 1:
			indices = append(indices, found[0])
		default:
			return nil, fmt.Errorf("columns %d and %d are both called %q; rename one", found[0]+1, found[1]+1, name)
		}
	}
	return indices, nil
}

func listing(names []string) string {
	const most = 20
	if len(names) > most {
		return fmt.Sprintf("%.60q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%.60q", names)
}

func chooseColumns(header []string, o *csvOptions) (*columns, error) {
	c := &columns{names: header, label: -1}
	ignored, err := c.find(o.ignored...)
	if err != nil {
		return c, err
	}
	taken := make([]bool, len(header))
	for _, column := range ignored {
		taken[column] = true
	}
	isIgnored := slices.Clone(taken)
	for _, feature := range o.columns {
		name, category := o.splitCategory(feature)
		found, err := c.find(name)
		if err != nil {
			if column, _, ok := strings.Cut(name, "="); ok && len(c.matching(column)) > 0 {
				err = fmt.Errorf("%w; for a category of %q, pass OneHot too", err, column)
			}
			return c, err
		}
		if !isIgnored[found[0]] {
			c.inputs, c.listed, taken[found[0]] = append(c.inputs, found[0]), append(c.listed, category), true
		}
	}
	var others []int
	for i, name := range header {
		switch {
		case name == "" && i > 0 && len(o.columns) == 0:
			c.blank = append(c.blank, i)
		case name != "" && !taken[i] && (!savedIndex.MatchString(name) || nameKey(name) == nameKey(o.label)):
			others = append(others, i)
		}
	}
	switch {
	case o.noLabel:
	case o.label != "" || slices.ContainsFunc(c.matching("label"), func(i int) bool { return slices.Contains(others, i) }):
		found, err := c.find(cmp.Or(o.label, "label"))
		if err != nil {
			return c, err
		}
		if c.label = found[0]; !slices.Contains(others, c.label) {
			return c, fmt.Errorf("the label %q is also in Columns or Ignore", header[c.label])
		}
	case len(others) == 0:
		return c, fmt.Errorf("no column is left for the label; the header has %s", listing(header))
	default:
		c.label = others[len(others)-1]
	}
	if len(o.columns) == 0 {
		c.inputs = slices.DeleteFunc(others, func(i int) bool { return i == c.label })
		c.listed = make([]string, len(c.inputs))
	}
	if len(c.inputs) == 0 {
		return c, fmt.Errorf("no column is left for the features; the header has %s", listing(header))
	}
	return c, nil
}
