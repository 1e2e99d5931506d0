package blame

import "testing"

func TestMentionsFindsWholeNamesOnly(t *testing.T) {
	for text, want := range map[string]bool{
		"in route 80": true, "route 8080, then 80: bad": true, "route 8080": false, "outbound|80||web": false, "": false,
	} {
		if mentions(text, "80") != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
