package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
)

// draft is a config whose files have been merged but not yet decoded into a [Config].
type draft struct {
	report
	budget     budget
	root       *value // the NodeConfig's keys, and each other document under its kind
	statements map[string][]Statement
}

// gather merges the main file, or the error of reading it, and the drop-ins.
func gather(name string, data []byte, readErr error, dropInDir string) *draft {
	d := &draft{root: newMap(position{file: name}), statements: map[string][]Statement{}}
	if data != nil || readErr != nil {
		d.mergeFile(name, data, readErr, false)
	}
	files, err := DropIns(dropInDir)
	if err != nil {
		d.mergeFile(dropInDir, nil, err, true)
	}
	for _, file := range files {
		if d.budget.spent() {
			break
		}
		data, err := ReadFile(file)
		d.mergeFile(file, data, err, true)
	}
	return d
}

// gatherPresent reads the files itself. A missing main file counts as none.
func gatherPresent(file, dropInDir string) *draft {
	data, err := ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return gather(file, data, err, dropInDir)
}

func (d *draft) mergeFile(file string, data []byte, readErr error, dropIn bool) {
	d.files = append(d.files, file)
	if readErr != nil {
		d.keep(readFault(file, readErr), nil)
		return
	}
	docs, understood := d.parse(file, data)
	from, hasNode := source{name: file, dropIn: dropIn}, false
	if docs != nil {
		from.open = openNodes(docs[len(docs)-1], decodeText(data))
	}
	for _, doc := range docs {
		if fault, ok := d.budget.spend(file, doc, 0); !ok {
			d.keep(fault, nil)
			return
		}
		kind := d.mergeDocument(from, doc)
		hasNode = hasNode || kind == Kind
		understood = understood && kind != ""
	}
	if understood && !hasNode && !dropIn {
		d.add(position{file, 1, 0}, nil, "the file holds no "+Kind+" document", headerFix)
	}
}

// unmarshal fills target from the merged value at p, if there is one.
func (d *draft) unmarshal(p path, target any) error {
	v, ok := d.root.nearest(p)
	if !ok {
		return nil
	}
	if err := json.Unmarshal(encode(v.plain()), target); err != nil {
		return fmt.Errorf("decode the merged config: %w", err)
	}
	return nil
}

// given reports whether any file sets p.
func (d *draft) given(p path) bool {
	_, ok := d.root.nearest(p)
	return ok
}

// reported tells whether the value at p, or one around it, could not be read.
func (d *draft) reported(p path) bool {
	v, _ := d.root.nearest(p)
	return v.shape == broken
}

// fault reports what is wrong with the merged value at p, where it was written.
func (d *draft) fault(p path, message, fix string) {
	if v, _ := d.root.nearest(p); v.shape != broken {
		d.add(v.at, p, message, fix)
	}
}
