package trace

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
)

var (
	escapedSlashes = strings.NewReplacer("%2f", "/", "%2F", "/", "%5c", `\`, "%5C", `\`)
	manySlashes    = regexp.MustCompile(`//+`)
)

// normalize returns the path that routes and policies see, or the status with which the proxy answers instead.
func normalize(manager *hcmv3.HttpConnectionManager, written string) (path string, status int) {
	path, query := split(written)
	if unescaped := escapedSlashes.Replace(path); unescaped != path {
		switch manager.GetPathWithEscapedSlashesAction() {
		case hcmv3.HttpConnectionManager_REJECT_REQUEST:
			return "", http.StatusBadRequest
		case hcmv3.HttpConnectionManager_UNESCAPE_AND_REDIRECT:
			return "", http.StatusTemporaryRedirect
		case hcmv3.HttpConnectionManager_UNESCAPE_AND_FORWARD:
			path = unescaped
		default:
		}
	}
	if manager.GetNormalizePath().GetValue() {
		if strings.Contains(path, "%00") {
			return "", http.StatusBadRequest
		}
		path = withoutDots(canonical(path))
	}
	if manager.GetMergeSlashes() && strings.Contains(path, "//") {
		path = manySlashes.ReplaceAllString(path, "/")
	}
	return path + query, 0
}

// canonical unescapes what never needed escaping, escapes what does, and reads a backslash as a slash.
func canonical(path string) string {
	var out strings.Builder
	for i := 0; i < len(path); i++ {
		switch c := path[i]; {
		case c == '%' && i+2 < len(path) && unreserved(path[i+1:i+3]) != 0:
			out.WriteByte(unreserved(path[i+1 : i+3]))
			i += 2
		case c == '\\':
			out.WriteByte('/')
		case c >= 0x80 || strings.IndexByte("\"<>^`{|}", c) >= 0:
			fmt.Fprintf(&out, "%%%02X", c)
		default:
			out.WriteByte(c)
		}
	}
	return out.String()
}

// unreserved is the letter, digit or one of -._~ that two hex digits stand for, or 0.
func unreserved(digits string) byte {
	code, err := strconv.ParseUint(digits, 16, 7)
	c := byte(code)
	letter, digit := 'a' <= c|0x20 && c|0x20 <= 'z', '0' <= c && c <= '9'
	if err == nil && (letter || digit || strings.IndexByte("-._~", c) >= 0) {
		return c
	}
	return 0
}

func withoutDots(path string) string {
	segments := strings.Split(strings.TrimPrefix(path, "/"), "/")
	var kept []string
	for i, segment := range segments {
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
		} else if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}
