package outbox

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// bbolt does not checksum values, so each record starts with a CRC-32 of its key and body.

func computeChecksum(hash, body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(hash), crc32.IEEETable, body)
}

func putRecord(records *bolt.Bucket, hash, body []byte) error {
	return records.Put(hash, slices.Concat(binary.BigEndian.AppendUint32(nil, computeChecksum(hash, body)), body))
}

func getBody(value []byte) []byte { return value[crc32.Size:] }

func verifyRecord(hash, value []byte) error {
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != computeChecksum(hash, getBody(value)) {
		return errCorrupt
	}
	return nil
}
