package wire

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// readList takes the members in any order: a custom resource's items come before
// its kind and metadata.
func (j *jsonReader) readList(each func(*Object) error) (Page, error) {
	var hasItems bool
	j.members(j.space(0), func(name []byte, i int) int {
		key := string(name)
		if key == "items" || key == "rows" {
			if hasItems {
				return j.fail(errRepeated)
			}
			hasItems = true
			return j.readItems(i, j.page, key == "rows", each)
		}
		var value span
		if i = j.span(i, &value); j.err == nil {
			j.describe(&j.page, key, j.bytes(value))
		}
		return i
	})
	switch {
	case j.err != nil:
		return Page{}, j.err
	case !hasItems:
		return Page{}, errNotList
	}
	if err := j.release(j.page.ItemType(), each); err != nil {
		return Page{}, err
	}
	return j.page, nil
}

func (j *jsonReader) describe(page *Page, name string, value []byte) {
	switch name {
	case "apiVersion":
		page.APIVersion = string(text(value))
	case "kind":
		page.Kind = string(text(value))
	case "metadata":
		version, token := member(value, "resourceVersion"), member(value, "continue")
		if !isA('{', value) || !isA('"', version) || !isA('"', token) {
			j.fail(errNotList) // Without its token, a first page would look like the whole list.
		}
		page.ResourceVersion, page.Continue = string(text(version)), string(text(token))
	case "columnDefinitions":
		j.keepColumns(value)
	}
}

// readItems makes each item a frame of its own.
func (j *jsonReader) readItems(i int, page Page, rows bool, each func(*Object) error) int {
	switch j.at(i) {
	case 'n':
		return j.value(i)
	case '[':
	default:
		return j.fail(errNotList)
	}
	named := page.Kind != "" && page.APIVersion != ""
	if j.typ.Kind == "" && named {
		j.typ = page.ItemType()
	}
	// A gateway that sorts the members names a built-in type only after the items.
	mayWait := j.typ.Kind == "" && !named && !rows
	var parts outline
	var item Object
	return j.each(i, '[', ']', func(i int) int {
		j.discard(min(i, len(j.data)))
		end := j.outline(0, &parts)
		if j.err != nil {
			return stop
		}
		if item = j.object(&parts); rows {
			item.APIVersion, item.Kind = []byte(page.APIVersion), []byte(page.Kind)
			j.identifyRow(&item, item.Body)
		} else {
			j.addType(&item, &parts)
		}
		var err error
		if !mayWait || j.waiting == nil && len(item.Kind) > 0 {
			err = each(&item)
		} else if j.waiting = append(j.waiting, item.Body...); len(j.waiting) > MaxFrame {
			mayWait, err = false, j.release(metav1.TypeMeta{}, each)
		}
		if err != nil {
			return j.fail(err)
		}
		return end
	})
}

// release gives each the items that have waited for their type.
func (j *jsonReader) release(typ metav1.TypeMeta, each func(*Object) error) error {
	again := jsonReader{scanner: scanner{data: j.waiting}, typ: typ}
	j.waiting = nil
	for i := 0; i < len(again.data); {
		var parts outline
		i = again.outline(i, &parts)
		item := again.object(&parts)
		again.addType(&item, &parts)
		if err := each(&item); err != nil {
			return err
		}
	}
	return nil
}
