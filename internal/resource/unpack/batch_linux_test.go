package unpack_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/platform/fsutil"
	"berth/internal/resource/unpack"
	"berth/test/testutil"
	"berth/test/testutil/archive"
)

// extractAndDescribe returns the attributes and content of each extracted file, or nil if the layer is rejected.
func extractAndDescribe(t *testing.T, root string, entries []entry) map[string]string {
	defer func() { testutil.RequireNoError(t, fsutil.RemoveAll(root)) }()
	if _, err := unpack.ExtractLayer(t.Context(), bytes.NewReader(archive.Tar(entries...)), root, unpack.LayerOptions{}); err != nil {
		return nil
	}
	found := map[string]string{}
	testutil.RequireNoError(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		found[path] = formatModeAndOwner(path)
		if d.Type().IsRegular() {
			found[path] += fmt.Sprint(" ", mustLstat(path).Nlink, " ", string(testutil.MustGet(os.ReadFile(path))))
		}
		return err
	}))
	return found
}

// A contiguous file is extracted like a regular one, but never in a batch.
func TestExtractLayer_BatchesGiveTheSequentialResult(t *testing.T) {
	root := filepath.Join(mountTmpfs(t, "size=64m"), "tree")
	names := strings.Fields("a b c a/a a/b a/c b/a b/b a/a/b .wh.a a/.wh.b a/.wh..wh..opq")
	targets := append([]string{".", "/", ".."}, names[:9]...)
	random := rand.New(rand.NewPCG(1, 2))
	acceptedCount := 0
	for range 3000 {
		var batched, sequential []entry
		for index := range 2 + random.IntN(6) {
			name := names[random.IntN(len(names))]
			next := newFileEntry(name, fmt.Sprint(index))
			if kinds := []byte{tar.TypeDir, tar.TypeSymlink, tar.TypeLink}; random.IntN(2) == 0 {
				next = newEntry(kinds[random.IntN(len(kinds))], name, targets[random.IntN(len(targets))])
			}
			batched = append(batched, next)
			if next.Typeflag == tar.TypeReg {
				next.Typeflag = tar.TypeCont
			}
			sequential = append(sequential, next)
		}
		expected := extractAndDescribe(t, root, sequential)
		if diff := cmp.Diff(expected, extractAndDescribe(t, root, batched)); diff != "" {
			t.Fatalf("entries %+v (-sequential +batched):\n%s", batched, diff)
		}
		if expected != nil {
			acceptedCount++
		}
	}
	if acceptedCount < 500 {
		t.Errorf("only %d layers were valid, expected at least 500", acceptedCount)
	}
}

func TestExtractLayer_ManySmallFiles(t *testing.T) {
	var entries []entry
	expected := map[string]string{}
	for index := range 3000 { // most names occur more than once
		name := fmt.Sprintf("%d/%d", index/300%4, index%250)
		expected[name] = strings.Repeat(fmt.Sprint(index), index%700)
		entries = append(entries, newFileEntry(name, expected[name]))
	}
	root := mustExtractLayer(t, nil, entries...)
	for name, content := range expected {
		testutil.AssertEqual(t, name, string(testutil.MustGet(os.ReadFile(filepath.Join(root, name)))), content)
	}
}
