package config

import "strings"

// Closest returns the known word that was most likely meant, or "".
func Closest(word string, known []string) string {
	loose := strings.NewReplacer("-", "", "_", "")
	word = strings.ToLower(loose.Replace(word))
	best, limit := "", min(len(word)/4+1, 3)
	for _, candidate := range known {
		other := strings.ToLower(loose.Replace(candidate))
		if len(word) > len(other)+limit {
			continue
		}
		if d := editDistance(word, other); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

// suggest returns the fix for a word that is not among the known ones.
func suggest(word string, known []string) string {
	const mostListed = 40
	switch best := Closest(word, known); {
	case best != "":
		return "did you mean " + quote(best) + "?"
	case len(known) == 0 || len(known) > mostListed:
		return "remove it, or check its spelling"
	case len(known) == 1:
		return "use " + known[0]
	}
	return "use one of " + strings.Join(known, ", ")
}

// editDistance counts the insertions, deletions and substitutions between a and b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
