// Braze from plain C: a softmax with a temperature, on the program's own arrays.
#include <braze/braze_c.h>
#include <stdio.h>
#include <stdlib.h>

static void check(braze_status status) {
  if (status == BRAZE_OK) return;
  fprintf(stderr, "braze: %s\n", braze_last_error());
  exit(1);
}

int main(void) {
  braze_graph* graph;
  braze_compiled* fused;
  braze_options* options;
  check(
      braze_graph_parse("input x: f32[B, N]\n"
                        "scalar t: f32\n"
                        "y = softmax(div(x, t))\n"
                        "output y\n",
                        &graph));
  check(braze_compile(graph, &fused));
  braze_graph_destroy(graph);
  check(braze_options_create(&options));
  check(braze_set_real(options, "t", 0.5));

  float x[2][3] = {{0, 0, 0}, {0, 0.5f, 1}};
  int64_t shape[2] = {2, 3};
  const DLTensor input = {
      .data = x, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  braze_call call = {.inputs = &input, .input_count = 1, .options = options};

  char* schedule;
  check(braze_dump(fused, &call, "schedule", "h100", &schedule));
  printf("On an H100: %s", schedule);
  braze_text_destroy(schedule);

  if (braze_is_available(input.device)) {
    braze_output_info info;
    check(braze_describe_output(fused, &call, 0, &info));
    float y[2][3];
    const DLTensor output = {.data = y,
                             .device = input.device,
                             .ndim = info.rank,
                             .dtype = info.dtype,
                             .shape = info.shape};
    call.outputs = &output;
    call.output_count = 1;
    check(braze_run(fused, &call));
    for (int i = 0; i < 2; ++i) printf("%.3f %.3f %.3f\n", y[i][0], y[i][1], y[i][2]);
  }

  braze_options_destroy(options);
  braze_compiled_destroy(fused);
  return 0;
}
