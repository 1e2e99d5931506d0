// Package istiod holds the tests that telltale sends the config that istiod sends.
//
// istiod is a black box here: the tests see only what it sends over ADS, either recorded in testdata or live.
package istiod
