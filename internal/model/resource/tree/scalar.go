package tree

import (
	"math"
	"regexp"
	"strconv"
	"strings"
)

var decimal = regexp.MustCompile(`^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$`)

// resolve types an unquoted scalar by YAML 1.1, which kubectl follows: `no` is false and 010 is 8.
// A number that JSON cannot hold has no text.
func resolve(plain string) (Kind, string) {
	switch plain {
	case "", "~", "null", "Null", "NULL":
		return Null, ""
	case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE":
		return Bool, "true"
	case "n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE":
		return Bool, "false"
	case ".nan", ".NaN", ".NAN", ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF":
		return Number, ""
	}
	if c := plain[0]; c != '+' && c != '-' && c != '.' && (c < '0' || c > '9') || strings.Count(plain, ".") > 1 {
		return String, plain
	}
	if plain[0] == '.' { // here kubectl takes an underscore only between digits
		if _, err := strconv.ParseFloat(plain, 64); err != nil {
			return String, plain
		}
	}
	digits := strings.ReplaceAll(plain, "_", "")
	if i, err := strconv.ParseInt(digits, 0, 64); err == nil {
		return Number, strconv.FormatInt(i, 10)
	}
	if u, err := strconv.ParseUint(digits, 0, 64); err == nil {
		return Number, strconv.FormatUint(u, 10)
	}
	if f, err := strconv.ParseFloat(digits, 64); err == nil && decimal.MatchString(digits) {
		if size := math.Abs(f); size != 0 && (size < 1e-6 || size >= 1e21) {
			return Number, strconv.FormatFloat(f, 'e', -1, 64)
		}
		return Number, strconv.FormatFloat(f, 'f', -1, 64)
	}
	return String, plain
}
