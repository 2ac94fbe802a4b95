package data

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// The ways to write a day and a time that have one meaning.
var (
	dayLayouts = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "2.1.2006", "20060102",
		"2 Jan 2006", "2-Jan-2006", "2 January 2006", "Jan 2, 2006", "January 2, 2006",
	}
	clockLayouts = []string{"15:04:05", "15:04:05Z07:00", "15:04", "15:04Z07:00", "15:04:05Z0700", "15:04:05Z07", "3:04:05PM", "3:04PM"}
)

// eitherOrder matches a date that may have its day or its month first.
var eitherOrder = regexp.MustCompile(`^\d\d?[/-]\d\d?[/-]\d{4}`)

const dayFirst, monthFirst = "2/1/2006", "1/2/2006"

func daysOf(t time.Time) float64 { return (float64(t.Unix()) + float64(t.Nanosecond())/1e9) / 86400 }

// parseDate returns the days since 1970. The layout, if there is one, is that of the whole text or of its day.
func parseDate(text, layout string) (float64, error) {
	if t, ok := parseTime(text, layout); ok {
		return daysOf(t), nil
	}
	day, clock := text, "00:00:00"
	if colon := strings.IndexByte(text, ':'); colon > 0 {
		start := len(strings.TrimRight(text[:colon], "0123456789"))
		day, clock = strings.TrimRight(text[:start], "T ,"), strings.TrimSuffix(strings.ToUpper(strings.ReplaceAll(text[start:], " ", "")), "UTC")
	}
	d, dayFits := parseTime(day, layout, strings.ReplaceAll(layout, "/", "-"))
	if !dayFits {
		d, dayFits = parseTime(day, dayLayouts...)
	}
	c, clockFits := parseTime(clock, clockLayouts...)
	switch {
	case dayFits && clockFits:
		return daysOf(d.Add(c.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)))), nil
	case layout != "":
		return 0, fmt.Errorf("%.60q is not a date like %q or 2006-01-02", text, layout)
	}
	return 0, fmt.Errorf("%.60q is not a date with one meaning; write it like 2006-01-02 15:04:05, or use DateLayout", text)
}

func parseTime(text string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if layout == "" {
			continue
		}
		if t, err := time.ParseInLocation(layout, text, time.UTC); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// findLayout returns the order of day and month that the first date to fit only one of them shows, or else the known one.
func findLayout(dates []cell, known string) (string, error) {
	var open error
	for _, c := range dates {
		if !eitherOrder.MatchString(c.text) {
			continue
		}
		_, notDay := parseDate(c.text, dayFirst)
		_, notMonth := parseDate(c.text, monthFirst)
		switch {
		case notDay == nil && notMonth != nil:
			return dayFirst, nil
		case notDay != nil && notMonth == nil:
			return monthFirst, nil
		case notDay == nil && open == nil:
			open = c.errorf("%q could have the day or the month first, and no other date shows which; use DateLayout(%q) or DateLayout(%q)",
				c.text, dayFirst, monthFirst)
		}
	}
	if known != "" {
		return known, nil
	}
	return "", open
}
