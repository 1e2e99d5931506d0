package rollout

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"telltale/internal/base/atomicfile"
	"telltale/internal/base/finding"
)

const (
	journalName    = "last-good.jsonl"
	lockName       = "last-good.lock"
	journalVersion = 1
	journalSlack   = 1 << 20 // growth below this never causes a rewrite
)

// Journal is the Store in a state folder: a header line, then a line for each
// Save. An edit costs one short append however large the mesh, and a line
// counts only once its newline is written, so a crash loses at most that Save.
//
// One process at a time writes it. Another may read it, and takes over when the first has ended.
type Journal struct {
	path string
	lock *flock.Flock
	// file is the journal as this process knows it. It stays open, so that it is
	// not lost if it is removed, or replaced by the process that has the lock.
	file       *os.File
	size       int64 // of the whole lines
	compacted  int64 // the size after the last rewrite
	appendable bool  // the lock has been ours since file was opened
}

type journalHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

const moveAway = "move the file away to start without last good versions"

var currentHeader = journalHeader{"telltale-last-good", journalVersion}

// NewJournal returns the store in a state folder. It touches nothing until it is used.
func NewJournal(stateDir string) *Journal {
	return &Journal{path: filepath.Join(stateDir, journalName), lock: flock.New(filepath.Join(stateDir, lockName))}
}

// Load reads the journal. A missing one is empty.
func (j *Journal) Load() (map[finding.Ref]Saved, error) {
	j.appendable = j.claim() == nil // else each Save tries again, and says what is wrong
	if err := j.open(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading last good versions: %w", err)
	}
	return j.read(math.MaxInt64)
}

// Close lets another process take over.
func (j *Journal) Close() error {
	if j.file != nil {
		_ = j.file.Close() // it was only read
	}
	return j.lock.Unlock()
}

func (j *Journal) claim() error {
	if _, err := os.Stat(j.lock.Path()); err == nil && j.lock.Locked() {
		return nil
	}
	j.appendable = false
	if err := errors.Join(j.lock.Unlock(), os.MkdirAll(filepath.Dir(j.path), 0o700)); err != nil {
		return err
	}
	locked, err := j.lock.TryLock()
	if err == nil && !locked {
		return fmt.Errorf("another telltale serve is using %s; give each its own --state-dir", filepath.Dir(j.path))
	}
	return err
}

func (j *Journal) open() error {
	file, err := os.Open(j.path)
	if err != nil {
		return err
	}
	if j.file != nil {
		_ = j.file.Close() // it was only read
	}
	j.file = file
	return nil
}

// inPlace reports whether the path still leads to the journal as this process left it.
func (j *Journal) inPlace() bool {
	known, err := j.file.Stat()
	found, lost := os.Stat(j.path)
	return err == nil && lost == nil && os.SameFile(known, found) && found.Size() >= j.size
}

func (j *Journal) read(limit int64) (map[finding.Ref]Saved, error) {
	all := map[finding.Ref]Saved{}
	if j.file == nil {
		return all, nil
	}
	data, err := io.ReadAll(io.NewSectionReader(j.file, 0, limit))
	if err != nil {
		return nil, fmt.Errorf("reading last good versions: %w", err)
	}
	whole := data[:bytes.LastIndexByte(data, '\n')+1]
	if len(whole) == 0 && len(data) > 0 {
		whole = data // the header is written atomically, so this is damage and not a crash
	}
	if bytes.Count(whole, []byte("\n")) < 2 && (len(data) == 0 || checkHeader(whole) == nil) {
		// The header and the first list are written together, so no crash leaves this.
		return nil, fmt.Errorf("%s: it is empty or cut short; %s", j.path, moveAway)
	}
	number := 0
	for line := range bytes.Lines(whole) {
		if number++; number == 1 {
			err = checkHeader(line)
		} else {
			err = replay(line, all)
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w; %s", j.path, number, err, moveAway)
		}
	}
	j.size = int64(len(whole))
	j.compacted = 0
	for _, saved := range all {
		j.compacted += int64(len(saved.Good) + len(saved.Fallback))
	}
	return all, nil
}

func checkHeader(line []byte) error {
	var header journalHeader
	if err := json.Unmarshal(line, &header); err != nil || header.Format != currentHeader.Format {
		return errors.New("this is not a file of last good versions")
	}
	if header.Version != journalVersion {
		return fmt.Errorf("format version %d is from a later telltale; this one reads version %d", header.Version, journalVersion)
	}
	return nil
}

func replay(line []byte, all map[finding.Ref]Saved) error {
	var changes []Saved
	if err := json.Unmarshal(line, &changes); err != nil {
		return fmt.Errorf("damaged: %w", err)
	}
	merge(all, changes)
	return nil
}

func merge(all map[finding.Ref]Saved, changes []Saved) {
	for _, saved := range changes {
		if saved.Good == nil {
			delete(all, saved.Object)
		} else {
			all[saved.Object] = saved
		}
	}
}

// Save appends the changes, or rewrites the journal once most of it is outdated.
func (j *Journal) Save(changes []Saved) error {
	if err := j.claim(); err != nil {
		return err
	}
	if j.size == 0 || j.size > 2*j.compacted+journalSlack || !j.appendable || !j.inPlace() {
		return j.rewrite(changes)
	}
	line, err := encodeLine(changes)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	// A crash or a full disk may have left half a line.
	if err = file.Truncate(j.size); err == nil {
		_, err = file.Write(line)
	}
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		j.size += int64(len(line))
	}
	return err
}

func (j *Journal) rewrite(changes []Saved) error {
	all, err := j.read(j.size)
	if err != nil {
		return err
	}
	merge(all, changes)
	header, headerErr := encodeLine(currentHeader)
	body, bodyErr := encodeLine(sorted(all))
	if err := errors.Join(headerErr, bodyErr); err != nil {
		return err
	}
	// The objects may include Secrets.
	if err := atomicfile.Write(j.path, append(header, body...), 0o600); err != nil {
		return err
	}
	if err := j.open(); err != nil {
		return err
	}
	j.size = int64(len(header) + len(body))
	j.compacted, j.appendable = j.size, true
	return nil
}

// encodeLine escapes nothing, so that a document comes back byte for byte.
func encodeLine[T any](value T) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return line.Bytes(), err
}
