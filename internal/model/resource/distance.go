package resource

// Distance counts the edits between two names, for a "did you mean".
func Distance(a, b string) int { return distance(a, b) }
