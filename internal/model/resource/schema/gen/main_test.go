package main

import (
	"bytes"
	"os"
	"testing"
)

func TestTheSchemasFollowTheModule(t *testing.T) {
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../crds.json")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Error("crds.json is stale; run go generate ./internal/model/resource/schema")
	}
}
