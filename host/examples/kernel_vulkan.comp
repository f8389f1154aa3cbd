// One thread for each query of each head, with a running maximum.
#version 450

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Q
{
    vec4 q[];
};
layout(binding = 1) readonly buffer K
{
    vec4 k[];
};
layout(binding = 2) readonly buffer V
{
    vec4 v[];
};
layout(binding = 3) writeonly buffer Out
{
    vec4 result[];
};
layout(push_constant) uniform Call
{
    uint count;
    uint causal;
    float scale;
};

const uint VECTORS = 16; // of four elements, in a head of 64

void main()
{
    uint query = gl_GlobalInvocationID.x, head = gl_GlobalInvocationID.y * count;
    if (query >= count)
        return;
    vec4 own[VECTORS], sums[VECTORS];
    for (uint i = 0; i < VECTORS; i++) {
        own[i] = q[(head + query) * VECTORS + i] * scale;
        sums[i] = vec4(0);
    }
    float maximum = -3e38, total = 0;
    for (uint key = 0; key < (causal != 0 ? query + 1 : count); key++) {
        float score = 0;
        for (uint i = 0; i < VECTORS; i++)
            score += dot(own[i], k[(head + key) * VECTORS + i]);
        float top = max(maximum, score);
        float rescale = exp(maximum - top), weight = exp(score - top);
        for (uint i = 0; i < VECTORS; i++)
            sums[i] = sums[i] * rescale + weight * v[(head + key) * VECTORS + i];
        total = total * rescale + weight;
        maximum = top;
    }
    for (uint i = 0; i < VECTORS; i++)
        result[(head + query) * VECTORS + i] = sums[i] / total;
}
