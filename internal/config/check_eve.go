package config

import "slices"

// overlayName stands for the overlay in the positions of faults.
const overlayName = "(EVE's topics)"

// EVE reads only the eve section. Like [Loader.WaitFor], it reads no secret
// files, and fails only on faults that may hide that section.
func (l Loader) EVE(file, dropInDir string) (EVE, error) {
	d := gatherPresent(file, dropInDir)
	var e EVE
	if err := d.unmarshal(path{"eve"}, &e); err != nil {
		return EVE{}, err
	}
	return e, d.err(path{"eve"})
}

// mergeOverlay merges EVE's settings over the files if the files set eve.enabled.
func (d *draft) mergeOverlay(l Loader) error {
	var files Node
	if err := d.unmarshal(nil, &files); err != nil {
		return err
	}
	if !d.checkEVE(files, l.Catalog) || l.Overlay == nil {
		return nil
	}
	overlay, err := l.Overlay(files)
	overlay.APIVersion, overlay.Kind = APIVersion, Kind
	d.mergeFile(overlayName, encode(overlay), err, true)
	return nil
}

// checkEVE reports whether the overlay applies.
func (d *draft) checkEVE(files Node, catalog []CatalogEntry) bool {
	names := catalogNames(catalog)
	for i, name := range files.EVE.Without {
		if !slices.Contains(names, name) {
			d.fault(keys("eve.without").index(i), quote(name)+" is not in the catalogue", suggest(name, names))
		}
	}
	if !files.EVE.Enabled {
		return false
	}
	if files.Distribution != K3s {
		d.fault(keys("eve.enabled"), "this is only for "+string(K3s), "remove it, or set distribution: "+string(K3s))
		return false
	}
	// Refuse these now, although most would not conflict until the node joins a cluster.
	for _, key := range []string{"name", "role", "join.token", "join.tokenFile", "join.standalone", "k3s.token", "k3s.tokenFile", "k3s.override", "k3s.overrideFile"} {
		if d.given(keys(key)) {
			d.fault(keys(key), "with eve.enabled, EVE decides this", "remove it")
		}
	}
	if files.Reload == ReloadManual {
		d.fault(path{"reload"}, "with eve.enabled, the node has to follow the topics by itself", "remove it")
	}
	return true
}
