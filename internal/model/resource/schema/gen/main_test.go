package main

import (
	"bytes"
	"os"
	"testing"
)

func TestConstraintsFollowTheModule(t *testing.T) {
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../constraints.json")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Error("constraints.json is stale; run go generate ./internal/model/resource/schema")
	}
}
