package exec

import "github.com/reef-ml/reef/internal/mem"

// space is a GPU's mem.Space.
type space struct {
	gpu     *GPU
	staging staging
	copier  copier
	peers   peerTable
}

func (s *space) Alloc(bytes int) (mem.Buffer, error) {
	b, err := s.gpu.Pool.Alloc(bytes)
	if err != nil {
		return nil, wrap(err)
	}
	return b, nil
}

func (s *space) Zero(dst uint64, bytes int) error {
	if bytes == 0 {
		return nil
	}
	return wrap(s.gpu.Zero(s.gpu.stream, dst, bytes))
}

func (s *space) Upload(dst uint64, src []byte) error { return wrap(s.staging.upload(s.gpu, dst, src)) }

func (s *space) Download(dst []byte, src uint64) error {
	if len(dst) == 0 {
		return nil
	}
	return wrap(s.gpu.Download(s.gpu.stream, dst, src))
}

func (s *space) Copy(dst, src mem.Strided) error { return wrap(s.copier.copy(s.gpu, dst, src)) }
