# The CUDA workstation. It needs NVIDIA driver 580 or later, for torch's CUDA 13 build.
# It holds faiss-gpu in place of faiss-cpu, so install the project without its dependencies:
#   conda env create -f environment.yml
#   conda activate docmcp-lab
#   pip install --no-deps -e .
name: docmcp-lab
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.14
  - pip
  - pip:
      - aiohttp>=3.14
      - chardet>=7.9
      - click>=8.5
      - faiss-gpu==1.15.1
      - filelock>=4.7
      - firecrawl-anydoc>=0.2
      - firecrawl-py>=4.63,<5
      - griffelib>=2.5
      - html-to-markdown>=4.3,<5
      - ipywidgets>=8.1
      - ir-measures>=0.4
      - jupyterlab>=4.7
      - langchain-community<0.4.2
      - loky>=3.7
      - lxml>=6.2
      - markdown-it-py>=4.4
      - matplotlib>=3.11
      - mcp>=2.4,<3
      - mdit-py-plugins>=0.8
      - nh3>=0.3
      - numpy>=2.5
      - onnx>=1.24
      - onnxruntime>=1.32
      - openai>=3.79
      - openpyxl>=3.1
      - openvino>=2026.5
      - optuna>=5.1
      - pandas>=3.1
      - packaging>=26
      - pathspec>=1.1
      - platformdirs>=4.16
      - protego>=0.7
      - psutil>=7.2
      - pygments>=2.21
      - py3langid>=0.4
      - pypdfium2>=5.16
      - PyStemmer>=3.2
      - python-dotenv>=1.2
      - pyyaml>=6.0
      - ragas>=0.4,<0.5
      - rank-bm25>=0.2
      - rapidfuzz>=4.1
      - scikit-network<0.13
      - scipy>=1.18
      - selectolax>=1.0
      - sentence-transformers>=6.3,<7
      - tenacity>=9.2
      - tomlkit>=0.15
      - torch>=2.16
      - tqdm>=4.70
      - tree-sitter>=0.27
      - tree-sitter-typescript>=0.23
      - yarl>=1.25
