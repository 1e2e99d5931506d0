package resource

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"telltale/internal/model/resource/tree"
)

// decodeKubernetes fills one of Kubernetes' Go types from a tree. Unlike
// encoding/json it goes on after an error, knows the line of each, and minds case.
func decodeKubernetes(r *reader, n *tree.Node, into any) {
	if n != nil {
		r.decodeValue(n, reflect.ValueOf(into).Elem())
	}
}

func (r *reader) decodeValue(n *tree.Node, v reflect.Value) {
	if n.Kind == tree.Null {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		r.decodeStruct(n, v)
	case kind == reflect.String && r.expect(n, tree.String):
		v.SetString(n.Text)
	case kind == reflect.Bool && r.expect(n, tree.Bool):
		v.SetBool(n.Text == "true")
	case v.CanInt() && r.expect(n, tree.Number):
		i, err := strconv.ParseInt(n.Text, 10, v.Type().Bits())
		if err != nil {
			path := r.path(n)
			r.refuse(path, tree.LastField(path)+" cannot be "+n.Text+": its type is "+kind.String(), "write a whole number in range")
		}
		v.SetInt(i)
	case kind == reflect.Slice:
		r.decodeSlice(n, v)
	case kind == reflect.Map && r.expect(n, tree.Map):
		v.Set(reflect.MakeMapWithSize(v.Type(), len(n.Children)))
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		for i := range n.Children {
			key.SetString(n.Children[i].Key)
			value.SetZero()
			r.decodeValue(&n.Children[i], value)
			v.SetMapIndex(key, value)
		}
	}
}

func (r *reader) expect(n *tree.Node, kind tree.Kind) bool {
	if n.Kind != kind {
		r.mistyped(n, kind.String())
	}
	return n.Kind == kind
}

func (r *reader) decodeSlice(n *tree.Node, v reflect.Value) {
	isBytes := v.Type().Elem().Kind() == reflect.Uint8
	switch {
	case isBytes && r.expect(n, tree.String):
		data, err := base64.StdEncoding.DecodeString(n.Text)
		if err != nil {
			path := r.path(n)
			r.refuse(path, tree.LastField(path)+" is not base64", "encode it with base64, or in a Secret move it to stringData")
		}
		v.SetBytes(data)
	case !isBytes && r.expect(n, tree.List):
		v.Set(reflect.MakeSlice(v.Type(), len(n.Children), len(n.Children)))
		for i := range n.Children {
			r.decodeValue(&n.Children[i], v.Index(i))
		}
	}
}

func (r *reader) decodeStruct(n *tree.Node, v reflect.Value) {
	if custom, ok := v.Addr().Interface().(json.Unmarshaler); ok {
		if custom.UnmarshalJSON(n.JSON()) != nil {
			path := r.path(n)
			r.refuse(path, tree.LastField(path)+" is not a valid "+v.Type().Name(), "write it like "+examples[v.Type().Name()])
		}
		return
	}
	if !r.expect(n, tree.Map) {
		return
	}
	fields := jsonFields(v.Type())
	for i := range n.Children {
		member := &n.Children[i]
		if index, known := fields[member.Key]; known {
			r.decodeValue(member, v.FieldByIndex(index))
		} else if !strings.HasPrefix(member.Key, "$") { // Kustomize's patch directives
			r.unknown(member, slices.Sorted(maps.Keys(fields)), "")
		}
	}
}

var examples = map[string]string{"IntOrString": "8080 or http", "Quantity": "250m or 64Mi", "Time": "2026-01-31T12:00:00Z"}

var fieldsByType sync.Map

// jsonFields maps a struct's JSON names to its fields, those of inline structs included.
func jsonFields(t reflect.Type) map[string][]int {
	if cached, ok := fieldsByType.Load(t); ok {
		return cached.(map[string][]int)
	}
	fields := map[string][]int{}
	for i := range t.NumField() {
		field := t.Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			for inner, index := range jsonFields(field.Type) {
				fields[inner] = append([]int{i}, index...)
			}
		} else if name != "" && name != "-" {
			fields[name] = field.Index
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}
