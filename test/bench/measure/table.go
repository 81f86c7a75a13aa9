// Package measure runs interleaved rounds over several subjects, and reports medians and ratios.
package measure

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Rounds returns how many samples to take of each metric: BENCH_ROUNDS, or 11.
func Rounds() int {
	if n, err := strconv.Atoi(os.Getenv("BENCH_ROUNDS")); err == nil && n > 0 {
		return n
	}
	return 11
}

// Interleave calls sample for each subject in each round, in a shuffled order, so that drift in the
// machine's speed affects all subjects equally.
func Interleave[S any](rounds int, subjects []S, sample func(S)) {
	random := rand.New(rand.NewPCG(1, 1))
	for range rounds {
		for _, i := range random.Perm(len(subjects)) {
			sample(subjects[i])
		}
	}
}

// Median returns the middle value. It sorts values.
func Median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// Table collects the samples of one suite.
type Table struct {
	title   string
	metrics []string
	samples map[string]map[string][]float64 // by metric, then subject
	targets []string
}

// NewTable returns an empty table.
func NewTable(title string) *Table {
	return &Table{title: title, samples: map[string]map[string][]float64{}}
}

// Add records one sample. The name metric includes the unit.
func (t *Table) Add(metric, subject string, value float64) {
	if t.samples[metric] == nil {
		t.metrics, t.samples[metric] = append(t.metrics, metric), map[string][]float64{}
	}
	t.samples[metric][subject] = append(t.samples[metric][subject], value)
}

// Value returns the median of the samples of metric for subject.
func (t *Table) Value(metric, subject string) float64 {
	samples := t.samples[metric][subject]
	if len(samples) == 0 {
		panic(fmt.Sprintf("%q was not measured for %s", metric, subject))
	}
	return Median(samples)
}

// CheckRatioAtLeast compares the ratio subject/peer with target. A missed target is printed and does not fail the benchmark.
func (t *Table) CheckRatioAtLeast(metric, subject string, target float64, peer string) {
	ratio := t.Value(metric, subject) / t.Value(metric, peer)
	t.AddTarget(fmt.Sprintf("%s: %s / %s", metric, subject, peer), ratio, "≥", target, ratio >= target)
}

// CheckRatioAtMost is CheckRatioAtLeast for a metric where lower is better.
func (t *Table) CheckRatioAtMost(metric, subject string, target float64, peer string) {
	ratio := t.Value(metric, subject) / t.Value(metric, peer)
	t.AddTarget(fmt.Sprintf("%s: %s / %s", metric, subject, peer), ratio, "≤", target, ratio <= target)
}

// CheckValueAtMost compares the value of metric for subject with limit.
func (t *Table) CheckValueAtMost(metric, subject string, limit float64) {
	value := t.Value(metric, subject)
	t.AddTarget(metric+": "+subject, value, "≤", limit, value <= limit)
}

// AddTarget adds a row to the table of targets.
func (t *Table) AddTarget(description string, value float64, relation string, target float64, met bool) {
	result := "**missed**"
	if met {
		result = "met"
	}
	t.targets = append(t.targets,
		fmt.Sprintf("| %s | %s | %s %s | %s |\n", description, formatNumber(value), relation, formatNumber(target), result))
}

// Print writes the medians and the targets to stdout, as Markdown.
func (t *Table) Print() {
	columns := map[string]bool{}
	for _, bySubject := range t.samples {
		for subject := range bySubject {
			columns[subject] = true
		}
	}
	subjects := slices.Sorted(maps.Keys(columns))
	fmt.Printf("\n### %s\n\n| | %s |\n|---|%s\n", t.title, strings.Join(subjects, " | "), strings.Repeat("--:|", len(subjects)))
	for _, metric := range t.metrics {
		fmt.Print("| ", metric, " |")
		for _, subject := range subjects {
			if len(t.samples[metric][subject]) > 0 {
				fmt.Print(" ", formatNumber(t.Value(metric, subject)))
			}
			fmt.Print(" |")
		}
		fmt.Println()
	}
	if len(t.targets) > 0 {
		fmt.Print("\n| Target | Measured | Goal | |\n|---|--:|--:|---|\n", strings.Join(t.targets, ""))
	}
	fmt.Println()
}

// formatNumber rounds value to three significant digits.
func formatNumber(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
