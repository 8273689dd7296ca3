package problem

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

// source finds codes by syntax alone, as type-checking would need every
// dependency built. Names are qualified by their package's, so it does not see
// through a renamed import, or a call of another package's method.
type source struct {
	fset  *token.FileSet
	files []*ast.File
	// constants are those of type Code.
	constants map[string]Code
	// slots say which argument of a function, or field of a struct, is a Code.
	slots  map[string]slot
	raised map[Code]string
}

type slot struct {
	index int
	name  string
}

// raisedCodes returns a place for each code that is used other than to compare with.
func raisedCodes(t *testing.T, tree fs.FS) map[Code]string {
	t.Helper()
	s := source{fset: token.NewFileSet(), constants: map[string]Code{}, slots: map[string]slot{}, raised: map[Code]string{}}
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == "lab", entry.Name() == "testdata":
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go"), strings.HasSuffix(path, "_test.go"), path == "problem/codes.go":
			return nil
		}
		text, err := fs.ReadFile(tree, path)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(s.fset, path, text, parser.SkipObjectResolution)
		s.files = append(s.files, file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, pass := range []func(pkg string, n ast.Node) bool{s.declare, s.use} {
		for _, file := range s.files {
			ast.Inspect(file, func(n ast.Node) bool { return pass(file.Name.Name, n) })
		}
	}
	return s.raised
}

func qualify(pkg string, e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return pkg + "." + e.Name
	case *ast.SelectorExpr:
		return types.ExprString(e)
	case *ast.StarExpr:
		return qualify(pkg, e.X)
	}
	return ""
}

func isCode(pkg string, e ast.Expr) bool { return qualify(pkg, e) == "problem.Code" }

// literal returns the text of a string, which may be converted to a Code.
func literal(pkg string, e ast.Expr) Code {
	switch e := e.(type) {
	case *ast.CallExpr:
		if isCode(pkg, e.Fun) {
			return literal(pkg, e.Args[0])
		}
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			return Code(text)
		}
	}
	return ""
}

// declaredCode returns the code that the i-th name of a declaration stands for, if any.
func declaredCode(pkg string, spec *ast.ValueSpec, i int) Code {
	if i >= len(spec.Values) {
		return ""
	}
	if _, converted := spec.Values[i].(*ast.CallExpr); !converted && !isCode(pkg, spec.Type) {
		return ""
	}
	return literal(pkg, spec.Values[i])
}

func (s source) declare(pkg string, n ast.Node) bool {
	switch n := n.(type) {
	case *ast.ValueSpec:
		for i, name := range n.Names {
			if code := declaredCode(pkg, n, i); code != "" {
				s.constants[qualify(pkg, name)] = code
			}
		}
	case *ast.FuncDecl:
		s.declareSlot(pkg, n.Name, n.Type.Params)
	case *ast.AssignStmt:
		if f, ok := n.Rhs[0].(*ast.FuncLit); ok {
			s.declareSlot(pkg, n.Lhs[0], f.Type.Params)
		}
	case *ast.TypeSpec:
		if t, ok := n.Type.(*ast.StructType); ok {
			s.declareSlot(pkg, n.Name, t.Fields)
		}
	}
	return true
}

func (s source) declareSlot(pkg string, owner ast.Expr, fields *ast.FieldList) {
	index := 0
	for _, field := range fields.List {
		if isCode(pkg, field.Type) && field.Names != nil {
			s.slots[qualify(pkg, owner)] = slot{index, field.Names[0].Name}
		}
		index += max(1, len(field.Names))
	}
}

func (s source) use(pkg string, n ast.Node) bool {
	switch n := n.(type) {
	case *ast.ValueSpec:
		return len(n.Names) > 1 || declaredCode(pkg, n, 0) == ""
	case *ast.BinaryExpr:
		return n.Op != token.EQL && n.Op != token.NEQ || s.constant(pkg, n.X) == "" && s.constant(pkg, n.Y) == ""
	case *ast.CaseClause:
		n.List = slices.DeleteFunc(n.List, func(e ast.Expr) bool { return s.constant(pkg, e) != "" })
	case *ast.Ident:
		s.raise(s.constant(pkg, n), n)
	case *ast.SelectorExpr:
		s.raise(s.constant(pkg, n), n)
		ast.Inspect(n.X, func(n ast.Node) bool { return s.use(pkg, n) })
		return false
	case *ast.AssignStmt:
		for i, value := range n.Rhs {
			if field, ok := n.Lhs[i].(*ast.SelectorExpr); ok && field.Sel.Name == "Code" {
				s.raise(literal(pkg, value), value)
			}
		}
	case *ast.CallExpr:
		s.raise(literal(pkg, n), n)
		s.fill(pkg, qualify(pkg, n.Fun), n.Args)
		if method, ok := n.Fun.(*ast.SelectorExpr); ok {
			s.fill(pkg, qualify(pkg, method.Sel), n.Args)
		}
	case *ast.CompositeLit:
		return s.useComposite(pkg, n)
	}
	return true
}

func (s source) useComposite(pkg string, n *ast.CompositeLit) bool {
	owner := qualify(pkg, n.Type)
	var element string
	if list, ok := n.Type.(*ast.ArrayType); ok {
		element = qualify(pkg, list.Elt)
	} else if owner == "problem.List" {
		element = "problem.Problem"
	}
	s.fill(pkg, owner, n.Elts)
	for _, e := range n.Elts {
		if item, ok := e.(*ast.CompositeLit); ok && item.Type == nil {
			s.fill(pkg, element, item.Elts)
		}
	}
	return element != "problem.Code" // Such a list is there to compare with.
}

// fill raises a literal that stands in the slot of a function or struct.
func (s source) fill(pkg, owner string, values []ast.Expr) {
	slot, ok := s.slots[owner]
	if !ok {
		return
	}
	for i, value := range values {
		if pair, keyed := value.(*ast.KeyValueExpr); keyed && types.ExprString(pair.Key) == slot.name {
			s.raise(literal(pkg, pair.Value), pair)
		} else if i == slot.index {
			s.raise(literal(pkg, value), value)
		}
	}
}

func (s source) constant(pkg string, e ast.Expr) Code { return s.constants[qualify(pkg, e)] }

func (s source) raise(code Code, at ast.Node) {
	if code != "" {
		s.raised[code] = s.fset.Position(at.Pos()).String()
	}
}

func TestTheWalkTellsRaisingFromComparing(t *testing.T) {
	tree := fstest.MapFS{
		"problem/p.go": {Data: []byte(`package problem; type Problem struct{ Code Code }; func From(err error, code Code) {}`)},
		"b/b.go":       {Data: []byte(`package b; const Shared problem.Code = "imported"`)},
		"a/a_test.go":  {Data: []byte(`package a; var _ = problem.Code("in-a-test")`)},
		"a/a.go": {Data: []byte(`package a
const (
	used     problem.Code = "constant"
	unused   problem.Code = "unused"
	compared              = problem.Code("compared")
)
type check struct{ timeout int; name problem.Code }
func (x) fail(message string, code problem.Code) {
	note := func(code problem.Code) {}
	note("closure")
	x.fail("no code", "method")
	problem.From(nil, "argument")
	p.Code = "assigned"
	f(used, b.Shared, problem.Code("converted"), []check{{1, "positional"}}, problem.List{{Code: "listed"}}, &problem.Problem{Code: "keyed"})
	f(p.Code == compared, []problem.Code{compared})
	switch p.Code { case compared: }
}`)},
	}
	want := []Code{"argument", "assigned", "closure", "constant", "converted", "imported", "keyed", "listed", "method", "positional"}
	if got := slices.Sorted(maps.Keys(raisedCodes(t, tree))); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
