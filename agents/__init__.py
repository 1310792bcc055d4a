"""The agents run on GPU hosts. Their only public interface is the `twinpath-agent` command."""
