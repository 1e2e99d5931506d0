//go:build !linux

package testbed

import (
	"errors"
	"os"
	"os/exec"
)

func newNamespace() (*os.File, error) { return nil, errors.ErrUnsupported }

func inNamespace(*os.File, func() error) error { return errors.ErrUnsupported }

func runAsGroup(*exec.Cmd, uint32) {}
