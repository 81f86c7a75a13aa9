package toolset

import (
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/executord/executord/proto/envelope"
)

// The standard BM25 parameters k1 and b, and the weight of a term in a tool's name
// relative to its description.
const (
	bm25K1          = 1.2
	bm25B           = 0.75
	nameWeight      = 3
	exactMatchBonus = 1000 // ranks first a tool whose exact name is in the query
)

// searchIndex is an inverted index of one server's deferred tools.
type searchIndex struct {
	tools          []*Tool
	termCounts     []int
	totalTermCount int // the sum of termCounts
	postings       map[string][]posting
}

type posting struct{ tool, count int32 }

func newSearchIndex(tools []*Tool) *searchIndex {
	ix := &searchIndex{tools: tools, termCounts: make([]int, len(tools)), postings: map[string][]posting{}}
	for i, tool := range tools {
		indexText := func(text string, weight int32) {
			for _, term := range tokenize(text) {
				postings := ix.postings[term]
				if len(postings) == 0 || postings[len(postings)-1].tool != int32(i) {
					postings = append(postings, posting{tool: int32(i)})
					ix.postings[term] = postings
				}
				postings[len(postings)-1].count += weight
				ix.termCounts[i]++
			}
		}
		indexText(tool.OriginalName, nameWeight)
		indexText(tool.Server, nameWeight)
		indexText(tool.Description, 1)
		for name, property := range envelope.Members(decodeKeywords(tool.InputSchema).Properties) {
			indexText(name+" "+envelope.Text(decodeKeywords(property).Description), 1)
		}
		ix.totalTermCount += ix.termCounts[i]
	}
	return ix
}

// rankTools returns up to limit best matches for query, scoring indexes as one collection.
// Ties keep the list order.
func rankTools(indexes []*searchIndex, query string, limit int) []*Tool {
	weights, meanLength := weightTerms(indexes, query)
	queryWords := map[string]bool{}
	for _, word := range strings.FieldsFunc(query, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		queryWords[word] = true
	}
	var matches []*Tool
	var matchScores []float64
	for _, ix := range indexes {
		for i, score := range ix.scoreTools(weights, meanLength) {
			tool := ix.tools[i]
			if queryWords[tool.Name] || tool.OriginalName == query {
				score += exactMatchBonus
			}
			position := len(matches)
			for position > 0 && matchScores[position-1] < score {
				position--
			}
			if score > 0 && position < limit {
				matches, matchScores = slices.Insert(matches, position, tool), slices.Insert(matchScores, position, score)
				matchCount := min(len(matches), limit)
				matches, matchScores = matches[:matchCount], matchScores[:matchCount]
			}
		}
	}
	return matches
}

// weightedTerm is a query term and its inverse document frequency.
type weightedTerm struct {
	term   string
	weight float64
}

func weightTerms(indexes []*searchIndex, query string) (weights []weightedTerm, meanLength float64) {
	toolCount, termCount := 0, 0
	for _, ix := range indexes {
		toolCount, termCount = toolCount+len(ix.tools), termCount+ix.totalTermCount
	}
	for _, term := range slices.Compact(slices.Sorted(slices.Values(tokenize(query)))) {
		documentFrequency := 0
		for _, ix := range indexes {
			documentFrequency += len(ix.postings[term])
		}
		weights = append(weights, weightedTerm{term, math.Log(1 + (float64(toolCount-documentFrequency)+0.5)/(float64(documentFrequency)+0.5))})
	}
	return weights, float64(termCount) / float64(toolCount)
}

func (ix *searchIndex) scoreTools(weights []weightedTerm, meanLength float64) []float64 {
	scores := make([]float64, len(ix.tools))
	for _, w := range weights {
		for _, p := range ix.postings[w.term] {
			count := float64(p.count)
			norm := 1 - bm25B + bm25B*float64(ix.termCounts[p.tool])/meanLength
			scores[p.tool] += w.weight * count * (bm25K1 + 1) / (count + bm25K1*norm)
		}
	}
	return scores
}

// tokenize splits text into stemmed lower-case terms. A camelCase word yields itself
// and its parts, so "GitHub" matches "github" and "getUser" matches "user".
// In scripts written without spaces, each character is a term.
func tokenize(text string) []string {
	var tokens []string
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		tokens = append(tokens, stemWord(word))
		start, previous := 0, rune(0)
		for i, r := range word {
			if i > 0 && (unicode.IsUpper(r) && unicode.IsLower(previous) || isUnsegmentedScript(r) || isUnsegmentedScript(previous)) {
				tokens, start = append(tokens, stemWord(word[start:i])), i
			}
			previous = r
		}
		if start > 0 {
			tokens = append(tokens, stemWord(word[start:]))
		}
	}
	return tokens
}

func isUnsegmentedScript(r rune) bool {
	return r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
}

// stemWord strips English suffixes: create, creates, created and
// creating all become "creat".
func stemWord(word string) string {
	const minStemLength = 3
	word = strings.ToLower(word)
	for _, suffixes := range [][]string{{"ies", "ied", "ing", "ed", "s"}, {"e", "y"}} {
		for _, suffix := range suffixes {
			if stem, ok := strings.CutSuffix(word, suffix); ok && len(stem) >= minStemLength && !strings.HasSuffix(word, "ss") {
				word = stem
				break
			}
		}
	}
	return word
}
