"""What a kernel and a reshape program both show of their code."""

from xlaviz.codegen.code import Code
from xlaviz.codegen.toolchain.sass import ResourceUsage
from xlaviz.schedule.device import Device
from xlaviz.schedule.steps import Schedule


class Generated:
    code: Code

    @property
    def schedule(self) -> Schedule:
        return self.code.schedule

    @property
    def device(self) -> Device:
        return self.schedule.device

    @property
    def cuda(self) -> str:
        """CUDA C that needs no header, for nvcc, NVRTC or `cupy.RawKernel`. A comment in it gives the launch."""
        return self.code.cuda

    @property
    def llvm(self) -> str:
        """The IR for the device, as lowered and not yet optimised."""
        return self.code.llvm

    @property
    def assembly(self) -> str:
        """What the device runs: PTX, AMD's assembly or this processor's."""
        return self.code.assembly

    @property
    def ptx(self) -> str:
        return self.code.ptx

    @property
    def sass(self) -> str:
        """NVIDIA's machine code: what `nvdisasm` prints of the PTX once `ptxas` has assembled it."""
        return self.code.sass

    @property
    def resource_usage(self) -> ResourceUsage:
        """The registers, stack and spills of one thread, as `ptxas` reports them."""
        return self.code.cubin.resource_usage

    @property
    def gcn(self) -> str:
        return self.code.gcn
