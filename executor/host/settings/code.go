package settings

import (
	"path/filepath"
	"slices"
)

// File extensions and variables that identify a path as code rather than data. A local config grants code
// read-only, and a server with secrets must not load code from a path that another child can write.
var (
	codeExtensions = []string{
		".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".py", ".pyz", ".rb", ".pl", ".php", ".sh", ".bash", ".jar", ".dll", ".so", ".go",
	}
	codeVariables = []string{
		"PATH", "NODE_PATH", "PYTHONPATH", "PYTHONHOME", "CLASSPATH", "JAVA_HOME", "GOROOT", "DOTNET_ROOT", "GEM_PATH", "RUBYLIB", "PERL5LIB",
		"LD_PRELOAD", "LD_LIBRARY_PATH", "BASH_ENV",
	}
)

// HasCodeExtension reports whether path has the extension of a script or a library.
func HasCodeExtension(path string) bool { return slices.Contains(codeExtensions, filepath.Ext(path)) }

// IsCodePathVariable reports whether variable lists the paths from which a program loads code.
func IsCodePathVariable(variable string) bool { return slices.Contains(codeVariables, variable) }
