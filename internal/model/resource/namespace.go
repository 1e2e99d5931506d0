package resource

// NamesNamespace reports whether the manifest itself has a namespace, and not only the default that it was read with.
func (o *Object) NamesNamespace() bool {
	if o.Source == nil || o.Source.document.layout().root == nil {
		return o.Namespace != ""
	}
	n, _ := o.Source.document.layout().root.Find(o.Source.path)
	return n.Get("metadata", "namespace").Str() != ""
}
