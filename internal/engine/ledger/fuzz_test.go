package ledger

import (
	"bytes"
	"math/big"
	"reflect"
	"regexp"
	"testing"
)

func FuzzVersion(f *testing.F) {
	for _, pair := range [][2]string{{"9", "10"}, {"10", "9"}, {"9", "9"}, {"x1", "x2"}, {"", "1"}, {"1", ""}, {"x", "9"}, {"01", "9"}} {
		f.Add(pair[0], pair[1])
	}
	f.Add("07", "7")
	f.Add("9999999999999999999", "18446744073709551617")
	f.Add("", "0")
	// Twenty digits may overflow, and are then opaque like any other text.
	number := regexp.MustCompile(`^[1-9][0-9]{0,18}$`)
	f.Fuzz(func(t *testing.T, a, b string) {
		v, w := ParseVersion(a), ParseVersion([]byte(b))
		if v.String() != a || v.Ordered() != number.MatchString(a) || v.IsZero() != (a == "") || (v == w) != (a == b) || (v.Compare(w) == 0) != (a == b) {
			t.Fatalf("%q and %q became %#v and %#v", a, b, v, w)
		}
		x, _ := new(big.Int).SetString(a, 10)
		y, _ := new(big.Int).SetString(b, 10)
		if want := number.MatchString(a) && number.MatchString(b) && x.Cmp(y) < 0; v.Before(w) != want {
			t.Fatalf("%q before %q: want %v", a, b, want)
		}
	})
}

func FuzzEntry(f *testing.F) {
	f.Add([]byte("0f8fad5b-d9cb-469f-a165-70867728950e"), "7", []byte("{}"), uint64(1)<<40|3)
	f.Add([]byte("0F8FAD5B-D9CB-469F-A165-70867728950E"), "x", []byte{}, uint64(0))
	f.Add([]byte("00000000-0000-0000-0000-000000000000"), "", []byte("123456789012\x01a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), uint64(0))
	f.Fuzz(func(t *testing.T, uid []byte, version string, body []byte, state uint64) {
		want := Entry{UID: ParseUID(uid), Version: ParseVersion(version), Digest: uint32(state >> 7), FilterState: state}
		if len(body) > 0 {
			want.Body = body
		}
		if got := want.UID.Append(nil); !bytes.Equal(got, uid) {
			t.Fatalf("the uid %q came back as %q", uid, got)
		}
		survives := func(want Entry) {
			var saved Entry
			record, _ := want.AppendBinary(nil)
			if err := saved.UnmarshalBinary(record); err != nil || !reflect.DeepEqual(saved, want) {
				t.Fatalf("%+v was saved as %+v, %v", want, saved, err)
			}
			var l Ledger
			l.Put([]byte("shop/a"), want)
			if held, _ := l.Get([]byte("shop/a")); !reflect.DeepEqual(held, want) {
				t.Fatalf("%+v was held as %+v", want, held)
			}
		}
		survives(want)
		if damaged := new(Entry); damaged.UnmarshalBinary(body) == nil {
			survives(*damaged)
		}
	})
}
