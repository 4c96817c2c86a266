// cuDNN 8.5: descriptors that remember their shapes, since MindSpore sizes its buffers by them, and no workspaces.
#include <algorithm>
#include <cstring>

#include "common.h"

namespace {

enum Type { kFloat32, kFloat64, kFloat16 };
constexpr int kAlgorithmResultBytes = 48;

struct Descriptor {
  int type;
  bool channels_last;
  int rank;
  int shape[8];
  int strides[8];
};

std::string tensor_text(const Descriptor *tensor) {
  const std::string type = tensor->type == kFloat16 ? " f16" : tensor->type == kFloat64 ? " f64" : " f32";
  return type + sim::shape_text(tensor->shape, tensor->rank) + (tensor->channels_last ? "@NHWC" : "");
}

using Unread = void *;

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return 8500; }
const char *cudnnGetErrorString() { return "simulated error"; }

// ---- Descriptors

int cudnnSetTensorNdDescriptorEx(Descriptor *tensor, int format, int type, int rank, const int *shape) {
  *tensor = {type, format == 1, rank, {}, {}};
  std::copy_n(shape, rank, tensor->shape);
  return 0;
}

int cudnnSetTensorNdDescriptor(Descriptor *tensor, int type, int rank, const int *shape, const int *strides) {
  const bool channels_last = rank == 4 && strides[1] == 1 && strides[3] != 1;
  cudnnSetTensorNdDescriptorEx(tensor, channels_last, type, rank, shape);
  std::copy_n(strides, rank, tensor->strides);
  return 0;
}

int cudnnSetTensor4dDescriptor(Descriptor *tensor, int format, int type, int batch, int channels, int height, int width) {
  const int shape[] = {batch, channels, height, width};
  return cudnnSetTensorNdDescriptorEx(tensor, format, type, 4, shape);
}

int cudnnSetFilter4dDescriptor(Descriptor *filter, int type, int format, int outputs, int inputs, int height, int width) {
  return cudnnSetTensor4dDescriptor(filter, format, type, outputs, inputs, height, width);
}

int cudnnSetFilterNdDescriptor(Descriptor *filter, int type, int format, int rank, const int *shape) {
  return cudnnSetTensorNdDescriptorEx(filter, format, type, rank, shape);
}

int cudnnGetTensorSizeInBytes(const Descriptor *tensor, size_t *bytes) {
  *bytes = tensor->type == kFloat16 ? 2 : tensor->type == kFloat64 ? 8 : 4;
  for (int axis = 0; axis < tensor->rank; axis++) *bytes *= tensor->shape[axis];
  return 0;
}

int cudnnGetFilterSizeInBytes(const Descriptor *filter, size_t *bytes) { return cudnnGetTensorSizeInBytes(filter, bytes); }

int cudnnGetFilterNdDescriptor(const Descriptor *filter, int, int *type, int *format, int *rank, int *shape) {
  *type = filter->type;
  *format = filter->channels_last;
  *rank = filter->rank;
  std::copy_n(filter->shape, filter->rank, shape);
  return 0;
}

int cudnnGetTensorNdDescriptor(const Descriptor *tensor, int, int *type, int *rank, int *shape, int *strides) {
  int format;
  std::copy_n(tensor->strides, tensor->rank, strides);
  return cudnnGetFilterNdDescriptor(tensor, 0, type, &format, rank, shape);
}

// ---- Every search finds the first algorithm, and none needs a workspace.

#define FINDS_FIRST_ALGORITHM(name)                                                  \
  int name(Unread, Unread, Unread, Unread, Unread, int, int *count, char *results) { \
    *count = 1;                                                                      \
    memset(results, 0, kAlgorithmResultBytes);                                       \
    return 0;                                                                        \
  }
FINDS_FIRST_ALGORITHM(cudnnGetConvolutionForwardAlgorithm_v7)
FINDS_FIRST_ALGORITHM(cudnnGetConvolutionBackwardDataAlgorithm_v7)
FINDS_FIRST_ALGORITHM(cudnnGetConvolutionBackwardFilterAlgorithm_v7)
FINDS_FIRST_ALGORITHM(cudnnFindConvolutionForwardAlgorithm)
FINDS_FIRST_ALGORITHM(cudnnFindConvolutionBackwardDataAlgorithm)
FINDS_FIRST_ALGORITHM(cudnnFindConvolutionBackwardFilterAlgorithm)

#define NEEDS_NO_SPACE(name, ...)        \
  int name(__VA_ARGS__, size_t *bytes) { \
    *bytes = 0;                          \
    return 0;                            \
  }
NEEDS_NO_SPACE(cudnnGetConvolutionForwardWorkspaceSize, Unread, Unread, Unread, Unread, Unread, int)
NEEDS_NO_SPACE(cudnnGetConvolutionBackwardDataWorkspaceSize, Unread, Unread, Unread, Unread, Unread, int)
NEEDS_NO_SPACE(cudnnGetConvolutionBackwardFilterWorkspaceSize, Unread, Unread, Unread, Unread, Unread, int)
NEEDS_NO_SPACE(cudnnGetReductionWorkspaceSize, Unread, Unread, Unread, Unread)
NEEDS_NO_SPACE(cudnnGetReductionIndicesSize, Unread, Unread, Unread, Unread)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, Unread, int, int, Unread, Unread)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, Unread, int, int, Unread, Unread, Unread, Unread, Unread)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, Unread, int, int, Unread, Unread, Unread, Unread, Unread, Unread, Unread)

// ---- These two launches are logged with their tensors, which show the precision and the layout.

int cudnnConvolutionForward(Unread, Unread, const Descriptor *input, Unread, const Descriptor *filter) {
  sim::log_event("library cudnnConvolutionForward" + tensor_text(input) + tensor_text(filter));
  return 0;
}

int cudnnBatchNormalizationForwardTrainingEx(Unread, int, int, Unread, Unread, const Descriptor *input) {
  sim::log_event("library cudnnBatchNormalizationForwardTrainingEx" + tensor_text(input));
  return 0;
}

}  // extern "C"
