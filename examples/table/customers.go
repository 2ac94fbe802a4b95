package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"
)

const sampleRecord = `{"plan": "basic", "city": "Atlantis", "joined": "2024-11-30", "age": null, "spend": 19.5, "discount": "10%"}`

// customers makes up a CSV file. Those who leave tend to be new, on the basic plan, or to have joined at a weekend.
func customers(rows int) io.Reader {
	rng, file := rand.New(rand.NewPCG(3, 4)), bytes.NewBufferString("id,plan,city,joined,age,spend,discount,left\n")
	for id := range rows {
		plan, city, day, discount := rng.IntN(3), int(20*rng.ExpFloat64()), rng.IntN(1826), 5*rng.IntN(5)
		joined, age, spend := time.Date(2020, 1, 1+day, 0, 0, 0, 0, time.UTC), fmt.Sprint(18+rng.IntN(60)), 60*rng.ExpFloat64()
		if rng.IntN(10) == 0 {
			age = ""
		}
		logit := float64(day)/500 - 1.5*float64(plan) + math.Sin(float64(city)) - spend/60 - float64(discount)/20
		if joined.Weekday()%6 == 0 {
			logit += 1.5
		}
		fmt.Fprintf(file, "%d,%s,City %d,%s,%s,%.2f,%d%%,%t\n", id, []string{"basic", "pro", "team"}[plan], city,
			joined.Format(time.DateOnly), age, spend, discount, rng.Float64() < 1/(1+math.Exp(-logit)))
	}
	return file
}
