// A stand-in for NCCL that appends each call to the file LOG. The compiler checks
// these definitions against the real nccl.h, and the names come from its enums.
#include <nccl.h>
#include <stdio.h>

#define NOTE(...) do { FILE* f = fopen(LOG, "a"); fprintf(f, __VA_ARGS__); fclose(f); } while (0)
#define NAME(x) [nccl##x] = #x

static const char* types[ncclNumTypes] = {NAME(Int8), NAME(Uint8), NAME(Int32), NAME(Int64), NAME(Float16), NAME(Bfloat16), NAME(Float32), NAME(Float64)};
static const char* ops[ncclNumOps] = {NAME(Sum), NAME(Prod), NAME(Min), NAME(Max)};
static char communicator;

const char* ncclGetErrorString(ncclResult_t result) { return result == ncclInvalidArgument ? "invalid argument" : "other"; }
const char* ncclGetLastError(ncclComm_t comm) { return "the mock refuses"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  for (int i = 0; i < sizeof *id; i++) id->internal[i] = 255 - i;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  for (int i = 0; i < sizeof id; i++)
    if (id.internal[i] != (char)(255 - i)) return ncclInvalidArgument;
  NOTE("InitRank %d of %d\n", rank, ranks);
  *comm = (ncclComm_t)&communicator;
  return ncclSuccess;
}

static ncclResult_t check(ncclComm_t comm) { return comm == (ncclComm_t)&communicator ? ncclSuccess : ncclInvalidArgument; }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  NOTE("CommDestroy\n");
  return check(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  NOTE("CommAbort\n");
  return check(comm);
}

static ncclResult_t note(const char* name, const void* from, void* to, size_t count, ncclDataType_t type, const char* op, int root, ncclComm_t comm, cudaStream_t stream) {
  NOTE("%s %zu %s op=%s root=%d stream=%zu %zu>%zu\n", name, count, types[type], op, root, (size_t)stream, (size_t)from, (size_t)to);
  return check(comm);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  return note("Broadcast", from, to, count, type, "", root, comm, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return note("Reduce", from, to, count, type, ops[op], root, comm, stream);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return note("AllReduce", from, to, count, type, ops[op], 0, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  return note("AllGather", from, to, count, type, "", 0, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return note("ReduceScatter", from, to, count, type, ops[op], 0, comm, stream);
}
