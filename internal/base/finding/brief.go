package finding

import "strings"

// Brief is the finding on one line, for where its object is already known and it has no file.
func (f Finding) Brief() string {
	text := f.Message
	if f.Field != "" {
		text = f.Field + ": " + text
	}
	if f.Fix != "" {
		text += " (" + f.Fix + ")"
	}
	return strings.Join(strings.Fields(text), " ") + " [" + string(f.Code) + "]"
}
