// Checks the proofs that `hopseal prove` prints with Go's sumdb packages: go run sumdb.go VKEY PROOFS
package main

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type proof struct {
	Old, Checkpoint string
	Index           int64
	Leaf            []byte
	Path            []string
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func open(checkpoint string, key note.Verifier) (int64, tlog.Hash) {
	lines := strings.Split(must(note.Open([]byte(checkpoint), note.VerifierList(key))).Text, "\n")
	return must(strconv.ParseInt(lines[1], 10, 64)), must(tlog.ParseHash(lines[2]))
}

func check(p proof, key note.Verifier) error {
	path := make([]tlog.Hash, len(p.Path))
	for i, digits := range p.Path {
		copy(path[i][:], must(hex.DecodeString(digits)))
	}
	size, root := open(p.Checkpoint, key)
	if p.Old == "" {
		return tlog.CheckRecord(path, size, root, p.Index, tlog.RecordHash(p.Leaf))
	}
	oldSize, oldRoot := open(p.Old, key)
	return tlog.CheckTree(path, size, root, oldSize, oldRoot)
}

func main() {
	key, proofs, held := must(note.NewVerifier(os.Args[1])), json.NewDecoder(must(os.Open(os.Args[2]))), 0
	for ; proofs.More(); held++ {
		var p proof
		must(p, proofs.Decode(&p))
		must(p, check(p, key))
	}
	fmt.Println(held, "proofs hold")
}
