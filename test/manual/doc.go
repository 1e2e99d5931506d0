// Package manual holds the tests of README.md and docs/: their console blocks print what they show, and their links lead somewhere.
package manual
