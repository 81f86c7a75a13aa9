package sandbox

import (
	"bytes"
	"io"
)

// Interpreter returns the program on a script's #! line, or "" if path is not a readable script.
// A carriage return stays part of the name, as it does for the kernel.
func Interpreter(path string) string {
	file, err := openRegular(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	return readInterpreter(file)
}

func readInterpreter(file io.ReaderAt) string {
	header := make([]byte, 256) // the kernel's limit for a #! line
	n, _ := file.ReadAt(header, 0)
	line, isScript := bytes.CutPrefix(header[:n], []byte("#!"))
	if !isScript {
		return ""
	}
	line = bytes.TrimLeft(line, " \t")
	if end := bytes.IndexAny(line, " \t\n\x00"); end >= 0 {
		line = line[:end]
	}
	return string(line)
}
