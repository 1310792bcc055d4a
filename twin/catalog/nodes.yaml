# Keys left out take the defaults of twin.specs.hardware.Hardware, which describe the DualPath paper's node.
# The storage NIC and the DRAM of every other node are our assumptions.
hgx-h100: {gpu: h100}
hgx-h800: {gpu: h800}
hgx-h200: {gpu: h200}
hgx-h20: {gpu: h20, compute_nic_gbps: 200}
hgx-b200: {gpu: b200}
hgx-b300: {gpu: b300, compute_nic_gbps: 800}
gb200-nvl72: {gpu: gb200, gpus: 4, nvlink_domain_gpus: 72, compute_nic_gbps: 800}
gb300-nvl72: {gpu: gb300, gpus: 4, nvlink_domain_gpus: 72, compute_nic_gbps: 800}
