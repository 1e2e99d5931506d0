// Package agreement holds only tests: they send seeded requests through real
// Envoys on generated meshes, and compare what happens with what trace predicts.
package agreement
