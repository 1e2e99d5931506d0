package resource

// DidYouMean asks about the candidate nearest to a misspelt word, or returns "" if none is near.
func DidYouMean(word string, candidates []string) string { return didYouMean(word, candidates) }

// File is Position's File, without the cost of finding a line.
func (o *Object) File() string {
	if o == nil || o.Source == nil {
		return ""
	}
	return o.Source.document.file
}
