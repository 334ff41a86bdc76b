"""The bytes on disk: ours, and other tools' headers. docs/format.md is the specification."""
